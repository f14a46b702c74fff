"""Images and videos that are unusual but readable."""

import struct
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from dataset_converters import media
from recbole_mm.data.content import Images, Videos
from recbole_mm.features.cache import Cache


def test_an_avif_photo_is_found_and_read():
    Image.new("RGB", (16, 16), (200, 40, 40)).save("7.avif")
    assert media.named_by_id(Path(), ["7"], "image") == [Path("7.avif")]
    assert Images([Path("7.avif")]).load(0).getpixel((8, 8)) == pytest.approx((200, 40, 40), abs=4)


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (np.float32, [0, 0.2, 0.8, np.nan], [0, 51, 204, 0]),
        (np.float32, [-0.1, 0.25, 1, 1.25], [0, 51, 204, 255]),
        (np.float32, [0, 51, 204, 230], [0, 51, 204, 230]),
        (np.float32, [0, 13107, 52428, 65535], [0, 51, 204, 255]),
        (np.int32, [0, 51, 204, 230], [0, 51, 204, 230]),
    ],
)
def test_a_32_bit_tiff_keeps_its_shades(kind, values, expected):
    Image.fromarray(np.array([values] * 4, kind)).save("photo.tiff")
    assert np.asarray(Images([Path("photo.tiff")]).load(0))[0, :, 0].tolist() == expected


# A valid orientation, then a resolution that is text and so cannot be written back.
_BAD_TAG = b"II*\0" + struct.pack("<IH HHII HHI4s I", 8, 2, 0x0112, 3, 1, 6, 0x011A, 2, 4, b"abc\0", 0)


@pytest.mark.parametrize(
    ("suffix", "exif", "size"),
    [("png", b"not a TIFF header", (20, 10)), ("jpg", _BAD_TAG, (10, 20))],
    ids=["png", "jpg"],
)
def test_bad_exif_does_not_cost_the_photo(suffix, exif, size):
    Image.new("RGB", (20, 10), "red").save(f"photo.{suffix}", exif=b"Exif\0\0" + exif)
    photo = Images([Path(f"photo.{suffix}")]).load(0)
    assert photo is not None
    assert photo.size == size


def damaged_video(old, new):
    with av.open("clip.mkv", "w") as video:
        video.metadata["title"] = "cafe noir"
        stream = video.add_stream("mpeg4", rate=10)
        stream.height = stream.width = 16
        for _ in range(4):
            video.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (16, 16), "red"))))
        video.mux(stream.encode())
    content = Path("clip.mkv").read_bytes()
    assert old in content
    Path("clip.mkv").write_bytes(content.replace(old, new))
    return Videos([Path("clip.mkv")], 2)


def test_a_video_with_a_latin_1_tag_is_read():
    frames = damaged_video(b"cafe noir", "café noir".encode("latin-1")).load(0)
    assert [frame.getpixel((8, 8)) for frame in frames] == [pytest.approx((255, 0, 0), abs=6)] * 2


def test_a_video_in_an_unknown_codec_counts_as_unreadable():
    assert damaged_video(b"V_MPEG4/ISO/ASP", b"V_NOBODY/KNOWS1").load(0) is None


def test_the_cache_keeps_outputs_of_unequal_length_without_padding(tmp_path):
    outputs = {bytes([size]): np.full(size**2, size, np.uint8) for size in (3, 200, 1, 7)}
    Cache(tmp_path, {}).write(outputs)
    wanted = list(outputs)[1:]
    found = Cache(tmp_path, {}).read(wanted)
    assert {key: row.tolist() for key, row in found.items()} == {key: outputs[key].tolist() for key in wanted}
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npz")) < 42_000
