"""Opens a video or sound file with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from dataset_converters.errors import InputError

# Left to itself, FFmpeg also follows playlists to other files and addresses.
VIDEO_CONTAINERS = "mov,mp4,matroska,webm,avi,flv,mpeg,mpegts,ogg,gif"
SOUND_CONTAINERS = f"{VIDEO_CONTAINERS},wav,flac,mp3,aac,aiff,asf"


def pyav(modality: str) -> ModuleType:
    try:
        import av
    except ImportError:
        raise InputError(
            f"{modality.capitalize()} needs PyAV: pip install av. Or leave it out with --modalities."
        ) from None
    return av


def read_errors(av: ModuleType) -> tuple[type[Exception], ...]:
    """An unknown codec gives an AttributeError, and a file without the wanted stream an IndexError."""
    return av.FFmpegError, OSError, ValueError, AttributeError, IndexError, StopIteration


@contextmanager
def opened(av: ModuleType, path: Path, containers: str) -> Iterator[Any]:
    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": containers}) as container:
        yield container
