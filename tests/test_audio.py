"""Raw audio, from sound files and from videos' tracks. The sounds are synthetic tones."""

import shutil
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import wavfile
from torch.nn import functional

from dataset_converters.content_file import read_content
from dataset_converters.table import convert_table
from recbole_mm import InputError, Recommender
from recbole_mm.cli import main
from recbole_mm.data.audio import read_sound
from recbole_mm.data.content import Sounds
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import frozen
from recbole_mm.settings import Settings

RATE = 16_000
PITCHES = (300, 700, 1500, 3100)
N_ITEMS = 80
BUILT_IN = {"audio_encoder": "spectrum", "image_encoder": "pixels"}


def tone(hertz, seconds=0.3, rate=RATE):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_wav(path, samples, rate=RATE):
    wavfile.write(path, rate, samples)
    return Path(path)


def write_encoded(path, samples, codec="aac", rate=RATE, picture=False):
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, rate=rate, layout="mono") if samples is not None else None
        if picture:
            stream = container.add_stream("mpeg4", rate=10)
            stream.height = stream.width = 16
            for frame in (av.VideoFrame.from_image(Image.new("RGB", (16, 16), "grey")), None):
                container.mux(stream.encode(frame))
        if track:
            sound = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            sound.sample_rate, sound.pts = rate, 0
            for frame in (sound, None):
                container.mux(track.encode(frame))
    return Path(path)


def pitch_of(sound):
    return np.abs(np.fft.rfft(sound.at(RATE), RATE)).argmax()


def features_of(paths, encoder, seconds=30):
    options = {"audio_encoder": encoder, "encoder_precision": "float32", "cache_dir": "cache", "use_gpu": False}
    return frozen.features("audio", Sounds([None, *paths], seconds), Settings("VBPR", "ml-100k", options=options))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Each user keeps to the items of one pitch, which nothing but their sound shows."""
    root, random = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for name in ("sounds", "clips"):
        (root / name).mkdir()
    for item in range(N_ITEMS):
        samples = tone(PITCHES[item % 4] * random.uniform(0.99, 1.01)) * np.float32(random.uniform(0.2, 1))
        write_wav(root / "sounds" / f"{item}.wav", samples)
        write_encoded(root / "clips" / f"{item}.mp4", samples, picture=True)
    rows = [f"{user},{4 * n + user % 4}" for user in range(80) for n in random.choice(N_ITEMS // 4, 6, replace=False)]
    (root / "log.csv").write_text("\n".join(["user,item", *rows]))
    convert_table(root / "log.csv", root / "songs", audio_dir=root / "sounds")
    convert_table(root / "log.csv", root / "videos", video_dir=root / "clips")
    return root


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """For each family: a folder, and the vector that its own library gives a sound that fits one window."""
    import transformers as hf

    root = tmp_path_factory.mktemp("audio-encoders")
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    whisper = {f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in halves.items()}
    convolutions = {"conv_dim": (8, 8), "conv_stride": (10, 8), "conv_kernel": (10, 8)}
    swin = {"hidden_size": 16, "patch_embeds_hidden_size": 8, "depths": [1, 1], "num_attention_heads": [2, 2]}
    torch.manual_seed(0)
    families = {
        "whisper": (
            hf.WhisperForConditionalGeneration(hf.WhisperConfig(d_model=16, max_source_positions=50, **whisper)),
            hf.WhisperFeatureExtractor(chunk_length=1),
            lambda model, inputs: model.model.encoder(**inputs).last_hidden_state[:, :25].mean(1),  # half a second
        ),
        "wav2vec2": (
            hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**size, **convolutions, num_conv_pos_embedding_groups=2)),
            hf.Wav2Vec2FeatureExtractor(),
            lambda model, inputs: model.wav2vec2(**inputs).last_hidden_state.mean(1),
        ),
        "ast": (
            hf.ASTModel(hf.ASTConfig(**size, max_length=100, num_mel_bins=32)),
            hf.ASTFeatureExtractor(max_length=100, num_mel_bins=32),
            lambda model, inputs: model(**inputs).pooler_output,
        ),
        "clap": (
            hf.ClapModel(hf.ClapConfig(text_config=size | {"vocab_size": 8}, audio_config=swin, projection_dim=12)),
            hf.ClapFeatureExtractor(max_length_s=1, truncation="rand_trunc"),
            lambda model, inputs: model.get_audio_features(**inputs).pooler_output,
        ),
    }
    for name, (model, extractor, _) in families.items():
        model.eval().save_pretrained(root / name)
        extractor.save_pretrained(root / name)
    return {name: (str(root / name), *family) for name, family in families.items()}


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.flac", "flac", 96_000),
        ("a.mp3", "libmp3lame", 44_100),
        ("a.m4a", "aac", 22_050),
        ("a.aac", "aac", 44_100),
        ("a.opus", "libopus", 48_000),
        ("a.aiff", "pcm_s16be", 8000),
    ],
)
def test_the_first_seconds_of_each_format_are_read(name, codec, rate):
    sound = read_sound(write_encoded(name, np.append(tone(440, 1.2, rate), tone(880, 2, rate)), codec, rate), 1)
    assert len(sound.samples) == sound.rate == min(rate, 48_000)
    assert pitch_of(sound) == pytest.approx(440, abs=1)


def test_channels_are_averaged():
    channels = np.stack([tone(pitch) for pitch in range(100, 900, 100)], axis=1)
    assert read_sound(write_wav("a.wav", channels), 1).samples == pytest.approx(channels.mean(1), abs=1e-6)


def test_silent_and_unreadable_files_count_as_missing(caplog):
    good = write_encoded("good.mp3", tone(440), "libmp3lame")
    Path("list.mp3").write_text("ffconcat version 1.0\nfile good.mp3\n")
    Path("empty.wav").touch()
    bad = [
        write_encoded("mute.mp4", None, picture=True),
        write_encoded("silent.mp4", 0 * tone(440), picture=True),
        write_wav("click.wav", tone(440, 0.01)),
        write_wav("nan.wav", np.append(tone(440), np.float32("nan"))),
        *map(Path, ("list.mp3", "empty.wav")),
    ]
    assert features_of([good, None, *bad], "spectrum").present.tolist() == [False, True] + [False] * 7
    assert "audio: 1 of 8 items; 1 missing, 6 unreadable or silent (such as mute.mp4)" in caplog.text


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "ast", "clap"])
def test_our_vectors_are_the_librarys(encoders, family):
    folder, model, extractor, vector_of = encoders[family]
    rate = extractor.sampling_rate
    samples = tone(440, 0.5, rate) + np.random.default_rng(0).normal(0, 0.05, rate // 2).astype(np.float32)
    with torch.no_grad():
        expected = vector_of(model, extractor(samples, sampling_rate=rate, return_tensors="pt"))
    before = torch.get_rng_state()
    ours = features_of([write_wav("a.wav", samples, rate), write_wav("longer.wav", tone(900, 2.5))], folder)
    assert torch.equal(torch.get_rng_state(), before)
    assert ours.values[1] == pytest.approx(functional.normalize(expected)[0], abs=2e-3)


def test_sound_beyond_the_models_window_counts_up_to_audio_seconds(encoders):
    paths = [write_wav(f"{end}.wav", np.append(tone(440, 1), tone(end, 1))) for end in (440, 3000)]
    first, both = (features_of(paths, encoders["whisper"][0], seconds).values for seconds in (1, 2))
    assert torch.equal(first[1], first[2])
    assert not torch.equal(both[1], both[2])


def test_an_encoder_of_another_modality_is_refused(towers):
    with pytest.raises(InputError, match="cannot serve as audio_encoder: it is a model of another modality"):
        features_of([write_wav("a.wav", tone(440))], towers["bert"])


@pytest.mark.parametrize(("dataset", "options"), [("songs", {}), ("videos", {"audio_from_video": True})])
def test_a_pattern_that_only_the_audio_shows_is_found(train, source, dataset, options):
    options = BUILT_IN | options | {"modalities": "audio", "knn_k": 19}
    result, shuffled = (train("ItemKNNCBF", source / dataset, **options, shuffle_content=on) for on in (False, True))
    assert result.encoders == {"audio": "spectrum"}
    assert result.test["recall@20"] > 0.9 > 0.5 > shuffled.test["recall@20"]


def test_tracks_are_used_only_when_asked_for(source):
    def content(dataset, **options):
        return MultiModalDataset(Settings("VBPR", source / dataset, options=options)).content

    assert list(content("videos")) == ["video"]
    with pytest.raises(InputError, match="--audio_from_video"):
        content("videos", modalities="audio")
    with pytest.raises(InputError, match="has no videos"):
        content("songs", audio_from_video=True)
    with pytest.raises(InputError, match="audio_seconds must be at least 1"):
        content("songs", audio_seconds=0)
    Path("few").mkdir()
    shutil.copy(source / "sounds" / "3.wav", "few")
    sounds = content("videos", audio_from_video=True, audio_dir="few")["audio"]
    assert sorted(path.suffix for path in sounds.entries[1:]) == [".mp4"] * (N_ITEMS - 1) + [".wav"]


@pytest.mark.parametrize("model", ["VBPR", "UGT", "TTHM"])
def test_models_train_on_audio_and_rank_a_new_sound(train, source, encoders, model):
    encoder = encoders["whisper"][0] if model == "UGT" else "spectrum"
    result = train(model, source / "songs", audio_encoder=encoder, cold_share=0.1, topk=[5], epochs=1)
    assert result.encoders == {"audio": encoder}
    Path("new.csv").write_text("item,audio\nlow,low.wav\nquiet,low.wav\nhigh,high.wav\n")
    for name, pitch in (("low", PITCHES[0]), ("high", PITCHES[3])):
        write_wav(f"{name}.wav", tone(pitch))
    recommender = Recommender(result.folder)
    scores = dict(recommender.recommend("0", candidates=recommender.add_items("new.csv")))
    assert scores["low"] == pytest.approx(scores["quiet"])
    assert scores["low"] != scores["high"]


def test_a_new_videos_track_is_read(train, source):
    run = train("ItemKNNCBF", source / "videos", **BUILT_IN, audio_from_video=True, modalities="audio").folder
    Path("clips").mkdir()
    for pitch in PITCHES:
        write_encoded(f"clips/new{pitch}.mp4", tone(pitch), picture=True)
    Path("new.csv").write_text("\n".join(["item", *(f"new{pitch}" for pitch in PITCHES)]))
    recommender = Recommender(run)
    new = recommender.add_items("new.csv", video_dir="clips")
    assert [recommender.recommend(str(user), 1, candidates=new)[0].item_id for user in range(4)] == new


def test_convert_takes_a_column_of_sound_files_but_not_one_of_languages(source, capsys):
    words = ["convert", "table", f"--interactions={source / 'log.csv'}", "--items=items.csv", "--out=shop"]
    rows = [f"{item},English,{item}.wav" for item in range(N_ITEMS)]
    Path("items.csv").write_text("\n".join(["item,audio,sound", *rows]))
    assert main(words) == 2
    assert "give their folder with --audio." in capsys.readouterr().err
    for _ in range(2):  # the second replaces the first
        assert main([*words, f"--audio={source / 'sounds'}"]) == 0
    assert "80 items with a sound file" in capsys.readouterr().out
    assert "English" in Path("shop/shop.item").read_text()
    assert Path("shop", read_content(Path("shop"))["7"]["audio"]).read_bytes() == (source / "sounds/7.wav").read_bytes()


def test_audio_without_pyav_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="Audio needs PyAV"):
        read_sound(write_wav("a.wav", tone(440)), 1)
