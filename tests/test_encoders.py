import http.server
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm import InputError
from recbole_mm.data.content import Images, Texts
from recbole_mm.features import frozen, pipeline
from recbole_mm.features.cache import Cache
from recbole_mm.settings import Settings

TEXTS = Texts(["", "wool hat", "silk shirt in linen . denim boot to cotton skirt", "boot", "wool hat"])


@pytest.fixture
def config(tmp_path):
    config = Settings("BPR", "ml-100k", options={"cache_dir": tmp_path / "cache", "encoder_precision": "float32"})
    config["device"], config["show_progress"] = torch.device("cpu"), False
    return config


@pytest.fixture
def pictures(small_shop):
    return Images([None, *sorted((small_shop / "images").iterdir())[:11]])


@pytest.mark.parametrize("family", ["vit", "resnet", "siglip", "clip"])
def test_image_vectors_equal_a_plain_transformers_loop(config, towers, pictures, family):
    import transformers

    model = transformers.AutoModel.from_pretrained(towers[family])
    processor = transformers.AutoImageProcessor.from_pretrained(towers[family])
    config["image_encoder"] = towers[family]
    found = frozen.features("image", pictures, config).values
    for item, path in enumerate(pictures.entries[1:], 1):
        output = getattr(model, "vision_model", model)(**processor(Image.open(path), return_tensors="pt"))
        vector = output.last_hidden_state[0, 0] if family == "vit" else output.pooler_output.flatten()
        vector = model.visual_projection(vector) if family == "clip" else vector
        assert_close(found[item], functional.normalize(vector, dim=0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["bert", "siglip", "clip"])
def test_text_vectors_equal_a_plain_transformers_loop(config, towers, family):
    import transformers

    model = transformers.AutoModel.from_pretrained(towers[family])
    tokenizer = transformers.AutoTokenizer.from_pretrained(towers[family])
    config["text_encoder"] = towers[family]
    found = frozen.features("text", TEXTS, config).values
    for item, text in enumerate(TEXTS.entries[1:], 1):
        padding = {"padding": "max_length", "max_length": 64} if family == "siglip" else {}
        output = getattr(model, "text_model", model)(tokenizer(text, return_tensors="pt", **padding)["input_ids"])
        vector = output.last_hidden_state[0].mean(0) if family == "bert" else output.pooler_output[0]
        vector = model.text_projection(vector) if family == "clip" else vector
        assert_close(found[item], functional.normalize(vector, dim=0), atol=1e-3, rtol=0)
        if family == "bert":
            quarters = functional.adaptive_avg_pool1d(output.last_hidden_state[0].T, 4).T
            assert_close(
                frozen.token_states("text", TEXTS, config).values[item, 1:].float(), quarters, atol=3e-3, rtol=0
            )


def test_reduced_precision_is_close_and_cached_apart(config, towers, pictures):
    config["image_encoder"] = towers["vit"]
    full = frozen.features("image", pictures, config).values
    config["encoder_precision"] = "bfloat16"
    reduced = frozen.features("image", pictures, config).values
    assert not torch.equal(full, reduced)
    assert (full * reduced).sum(1).min() > 0.99


def test_a_cached_start_loads_no_model_but_other_settings_do(config, towers, monkeypatch):
    config["text_encoder"] = towers["bert"]
    first = frozen.token_states("text", Texts(TEXTS.entries), config).values
    monkeypatch.setattr(frozen, "load_tower", lambda *_: sys.exit("loaded"))
    assert torch.equal(frozen.token_states("text", Texts(["", "boot", "wool hat"]), config).values[1:], first[[3, 1]])
    for name, value in {"max_text_tokens": 3, "text_encoder": towers["clip"]}.items():
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setitem(config.final_config_dict, name, value)
            frozen.token_states("text", Texts(TEXTS.entries), config)


def test_a_run_does_not_depend_on_what_the_cache_held(train, towers):
    options = {
        "start": "towers",
        "image_encoder": towers["resnet"],
        "text_encoder": towers["bert"],
        "cache_dir": "fresh",
    }
    assert train(**options).history == train(**options).history


@pytest.mark.parametrize("model", ["UGT", "UGTPlus"])
def test_a_model_has_the_same_default_encoders_as_the_baselines(model):
    ours, baseline = Settings(model, "ml-100k"), Settings("FREEDOM", "ml-100k")
    assert (ours["image_encoder"], ours["text_encoder"]) == (baseline["image_encoder"], baseline["text_encoder"])


def test_a_changed_photo_is_encoded_again(config):
    for colour, expected in (("red", [255, 0, 0]), ("blue", [0, 0, 255])):
        Image.new("RGB", (9, 9), colour).save("photo.png")
        assert frozen.pixels(Images([None, Path("photo.png")]), 4, config).values[1, :, 0, 0].tolist() == expected


class Lengths:
    batch_size = 2

    def __init__(self, limit=100):
        self.limit, self.seen = limit, []

    def prepare(self, contents):
        return contents

    def encode(self, texts):
        if len(self.seen) >= self.limit:
            raise KeyboardInterrupt
        self.seen += texts
        return np.array([[len(text)] for text in texts])


def test_encoding_resumes_after_an_interruption_or_a_damaged_file(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SAVE_EVERY_SECONDS", -1)
    texts, cache = Texts(["x" * length for length in (0, 1, 2, 3, 4, 5, 6, 6)]), Cache(tmp_path, {})
    expected = {item: [len(text)] for item, text in enumerate(texts.entries) if text}
    with pytest.raises(KeyboardInterrupt):
        pipeline.encode_all(texts, lambda: Lengths(limit=4), cache, None)
    rest, again = Lengths(), Lengths()
    assert pipeline.encode_all(texts, lambda: rest, cache, None) == expected
    assert rest.seen == ["xx", "x"]
    next(cache.folder.iterdir()).write_bytes(b"PK\x03\x04 cut short")
    assert pipeline.encode_all(texts, lambda: again, cache, None) == expected
    assert len(again.seen) == 2


def test_gaps_are_counted_reported_and_filled(config, pictures, caplog):
    Path("cut.png").write_bytes(pictures.entries[1].read_bytes()[:150])
    Image.new("RGB", (1, 1)).save("dot.gif")
    content = Images([None, *pictures.entries[1:3], None, Path("cut.png"), Path("dot.gif")])
    config["image_encoder"] = "pixels"
    with caplog.at_level(logging.WARNING):
        encoded = frozen.token_states("image", content, config)
    assert "2 of 5 items; 1 missing, 2 unreadable (such as cut.png)" in caplog.text
    assert encoded.present.tolist() == [False, True, True, False, False, False]
    assert_close(encoded.values[3], encoded.values[1:3].mean(0), atol=0.01, rtol=0)
    with pytest.raises(InputError, match="No item has image content"):
        frozen.token_states("image", Images([None, Path("cut.png")]), config)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 90, "jpg", (90, 90, 90)),
        ("I;16", 90 * 256, "png", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("RGB", (0, 0, 255), "webp", (0, 0, 255)),
        ("RGB", (0, 255, 0), "gif", (0, 255, 0)),
    ],
)
def test_images_of_every_kind_load_as_rgb_on_white(mode, colour, suffix, expected):
    Image.new(mode, (16, 16), colour).save(f"photo.{suffix}")
    assert Images([Path(f"photo.{suffix}")]).load(0).getpixel((8, 8)) == pytest.approx(expected, abs=4)


def test_photos_are_turned_upright_and_strips_are_cut():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 10)).save("turned.jpg", exif=exif)
    Image.new("RGB", (5, 9000)).save("strip.png")
    photos = Images([Path("turned.jpg"), Path("strip.png")])
    assert [photos.load(item).size for item in range(2)] == [(10, 20), (5, 40)]


def test_a_model_of_the_wrong_modality_is_refused(config, towers, pictures):
    config["text_encoder"], config["image_encoder"] = towers["vit"], towers["bert"]
    for name, content in (("text", TEXTS), ("image", pictures)):
        with pytest.raises(InputError, match=f"cannot serve as {name}_encoder"):
            frozen.features(name, content, config)


def test_an_unreachable_encoder_gives_a_short_message(small_shop, tmp_path):
    class Refuses(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Refuses) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        command = [sys.executable, Path(__file__).parent.parent / "run_recbole_mm.py", f"--dataset={small_shop}"]
        command += ["--start=towers", "--image_encoder=someone/some-model", "--state=ERROR"]
        local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | local)
        hub.shutdown()
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 2
    assert "someone/some-model" in done.stderr
    assert "--image_encoder=FOLDER" in done.stderr
    assert not Path("runs").exists()
