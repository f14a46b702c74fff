"""Takes a few frames from a video, with PyAV."""

from pathlib import Path
from typing import Any

from PIL import Image

from recbole_mm.data.containers import VIDEO_CONTAINERS, opened, pyav, read_errors

MAX_FRAME_PIXELS = 40_000_000  # above 8K


def sample_frames(path: Path, count: int) -> list[Image.Image]:
    """The upright frames at the middles of `count` equal spans; none if the file is not a usable video."""
    av = pyav("video")
    try:
        with opened(av, path, VIDEO_CONTAINERS) as video:
            stream = video.streams.video[0]
            if stream.width * stream.height > MAX_FRAME_PIXELS:
                return []
            # Reading packets decodes nothing, and unlike the header it cannot be wrong about the length.
            times = sorted(packet.pts for packet in video.demux(stream) if packet.pts is not None)
            return [_frame_at(video, stream, times[(2 * n + 1) * len(times) // (2 * count)]) for n in range(count)]
    except read_errors(av):
        return []


def _frame_at(video: Any, stream: Any, time: int) -> Image.Image:
    video.seek(time, stream=stream)
    frame = next(frame for frame in video.decode(stream) if frame.pts is None or frame.pts >= time)
    return frame.to_image().rotate(frame.rotation, expand=True)
