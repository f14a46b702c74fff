"""Tiny random models of each family, against the call that its library documents."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm import InputError
from recbole_mm.data.content import Images, Texts
from recbole_mm.features import frozen

TEXTS = ["wool hat", "silk shirt in linen . denim boot to cotton skirt", "boot"]
SIZE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = SIZE | {"image_size": 32, "patch_size": 8}
TEXT = SIZE | {"vocab_size": 18, "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
PAIR = {"text_config": TEXT, "vision_config": VISION, "projection_dim": 12}
NAFLEX = SIZE | {"patch_size": 8, "num_patches": 16}
STAGES = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
T5 = {"vocab_size": 18, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}


def options(encoder):
    return {
        "image_encoder": str(encoder),
        "text_encoder": str(encoder),
        "max_text_tokens": 128,
        "encoder_precision": "float32",
        "device": torch.device("cpu"),
        "cache_dir": "cache",
        "show_progress": False,
    }


def text_vectors(encoder):
    return frozen.features("text", Texts(["", *TEXTS]), options(encoder)).values[1:]


def image_vectors(encoder, photos):
    return frozen.features("image", Images([None, *photos]), options(encoder)).values[1:]


def assert_same_direction(found, expected):
    assert_close(found, functional.normalize(expected), atol=1e-3, rtol=0)


def drop_weights(folder, part):
    file = Path(folder, "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    assert any(part in name for name in weights)
    save_file({name: weight for name, weight in weights.items() if part not in name}, file, {"format": "pt"})


@pytest.fixture
def photos():
    random = np.random.default_rng(0)
    for number, shape in enumerate([(40, 40, 3), (30, 70, 3)]):
        Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(f"{number}.png")
    return [Path("0.png"), Path("1.png")]


@pytest.fixture
def save(towers):
    """Saves a model of this class as the folder `model`."""

    def make(name, settings):
        torch.manual_seed(0)
        kind = getattr(hf, name)
        model = kind(kind.config_class(**settings)).eval()
        for weight in model.parameters():  # a new norm or layer scale would hide its own absence
            weight.data += 0.2 * torch.randn_like(weight)
        shutil.copytree(towers["bert"], "model")
        model.save_pretrained("model")
        if name.startswith("Siglip2"):
            processor = {"image_processor_type": "Siglip2ImageProcessor", "patch_size": 8, "max_num_patches": 16}
            Path("model/preprocessor_config.json").write_text(json.dumps(processor))
            pieces = ["<pad>", "<unk>", "<bos>", "<eos>", "<mask>", *"wolhatsib"]
            hf.GemmaTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}).save_pretrained("model")
        return model

    return make


def classifier_input(model, inputs):
    model.classifier = torch.nn.Identity()
    return model(**inputs).logits


def image_features(model, inputs):
    return model.get_image_features(**inputs).pooler_output


def text_features(model, inputs):
    return model.get_text_features(**inputs).pooler_output


def pooled(model, inputs):
    return model(**inputs).pooler_output


def unmasked_class_token(model, inputs):
    model.config.mask_ratio = 0.0
    return model.vit(**inputs).last_hidden_state[:, 0]


IMAGE_FAMILIES = {
    "beit-mean": ("BeitForImageClassification", VISION | {"use_mean_pooling": True}, classifier_input),
    "beit-class": ("BeitForImageClassification", VISION | {"use_mean_pooling": False}, classifier_input),
    "data2vec": ("Data2VecVisionForImageClassification", VISION, classifier_input),
    "convnext": ("ConvNextForImageClassification", STAGES, classifier_input),
    "convnext-v2": ("ConvNextV2ForImageClassification", STAGES, classifier_input),
    "vit": ("ViTForImageClassification", VISION, classifier_input),
    "deit": ("DeiTForImageClassification", VISION, classifier_input),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 4},
        classifier_input,
    ),
    "dinov2": ("Dinov2Model", VISION, pooled),
    "vit-mae": (
        "ViTMAEForPreTraining",
        VISION | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1},
        unmasked_class_token,
    ),
    "clip-half": ("CLIPVisionModel", VISION, pooled),
    "clip-projected": ("CLIPVisionModelWithProjection", VISION, lambda model, inputs: model(**inputs).image_embeds),
    "siglip-half": ("SiglipVisionModel", VISION, pooled),
    "naflex": ("Siglip2Model", {"text_config": TEXT, "vision_config": NAFLEX}, image_features),
    "chinese-clip": ("ChineseCLIPModel", PAIR, image_features),
    "blip": ("BlipModel", PAIR, image_features),
}
TEXT_FAMILIES = {
    "clip-half": ("CLIPTextModel", TEXT, pooled),
    "clip-projected": ("CLIPTextModelWithProjection", TEXT, lambda model, inputs: model(**inputs).text_embeds),
    "chinese-clip": ("ChineseCLIPModel", PAIR, text_features),
    "blip": ("BlipModel", PAIR, text_features),
    "siglip2": ("Siglip2Model", {"text_config": TEXT, "vision_config": NAFLEX}, text_features),
    "dpr-question": ("DPRQuestionEncoder", TEXT, pooled),
    "dpr-context": ("DPRContextEncoder", TEXT | {"projection_dim": 12}, pooled),
    "t5": ("T5ForConditionalGeneration", T5, lambda model, inputs: model.encoder(**inputs)[0].mean(1)),
    "t5-encoder": ("T5EncoderModel", T5, lambda model, inputs: model(**inputs)[0].mean(1)),
    "bert-without-pooler": ("BertForMaskedLM", TEXT, lambda model, inputs: model.bert(**inputs)[0].mean(1)),
}


@pytest.mark.parametrize("family", IMAGE_FAMILIES)
def test_an_image_family_gives_its_publishers_vector(save, photos, family):
    name, settings, call = IMAGE_FAMILIES[family]
    model = save(name, settings)
    processor = hf.AutoImageProcessor.from_pretrained("model")
    expected = [call(model, processor(Image.open(photo), return_tensors="pt")) for photo in photos]
    assert_same_direction(image_vectors("model", photos), torch.cat(expected))


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_a_text_family_gives_its_publishers_vector(save, family):
    name, settings, call = TEXT_FAMILIES[family]
    model = save(name, settings)
    tokenizer = hf.AutoTokenizer.from_pretrained("model")
    padding = {"padding": "max_length", "max_length": 64, "padding_side": "right"} if family == "siglip2" else {}
    expected = [call(model, {"input_ids": tokenizer(text, return_tensors="pt", **padding).input_ids}) for text in TEXTS]
    assert_same_direction(text_vectors("model"), torch.cat(expected))


def test_the_regions_of_a_masked_autoencoder_are_the_quarters_of_the_image(save, photos):
    model = save(*IMAGE_FAMILIES["vit-mae"][:2]).vit
    model.config.mask_ratio = 0.0
    output = model(**hf.AutoImageProcessor.from_pretrained("model")(Image.open(photos[0]), return_tensors="pt"))
    grid = output.last_hidden_state[0, 1:][output.ids_restore[0]].view(2, 2, 2, 2, -1)
    found = frozen.token_states("image", Images([None, photos[0]]), options("model")).values[1, 1:]
    assert_close(found.float(), grid.mean((1, 3)).flatten(0, 1), atol=3e-3, rtol=0)


@pytest.mark.parametrize(
    "architecture", ["test_resnet", "test_vit", "mobilenetv3_small_050", "swin_tiny_patch4_window7_224"]
)
def test_a_timm_model_gives_timms_vector(photos, architecture):
    timm = pytest.importorskip("timm")
    model = timm.create_model(architecture).eval()
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(Image.open(photo)) for photo in photos])
    expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    assert_same_direction(image_vectors("model", photos), expected)


def test_without_timm_the_message_says_what_to_install(towers, photos, monkeypatch):
    shutil.copytree(towers["resnet"], "model")
    Path("model/config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm torchvision"):
        image_vectors("model", photos)


@pytest.mark.parametrize(
    ("family", "modality", "part"),
    [
        ("bert", "text", "layer.1.attention.self.query.weight"),
        ("clip", "text", "text_projection"),
        ("clip", "image", "post_layernorm.bias"),
        ("resnet", "image", "embedder.normalization.running_mean"),
    ],
)
def test_a_missing_weight_is_refused_by_name(towers, photos, family, modality, part):
    drop_weights(shutil.copytree(towers[family], "model"), part)
    with pytest.raises(InputError, match=f"checkpoint lacks .*{part.split('.')[-1]}"):
        text_vectors("model") if modality == "text" else image_vectors("model", photos)


def test_a_captioning_checkpoint_is_refused_as_it_has_no_projections(save, photos):
    save("BlipForConditionalGeneration", PAIR)
    with pytest.raises(InputError, match="checkpoint lacks"):
        image_vectors("model", photos)


def test_weights_that_the_vectors_do_not_use_may_be_missing(towers, photos):
    drop_weights(shutil.copytree(towers["clip"], "model"), "text_model")
    assert torch.equal(image_vectors("model", photos), image_vectors(towers["clip"], photos))
    drop_weights(shutil.copytree(towers["bert"], "bert"), "pooler")
    assert all(weight.isfinite().all() for weight in frozen.load_tower("text", options("bert")).parameters())


def test_a_tokeniser_without_its_vocabulary_is_refused(towers):
    Path(shutil.copytree(towers["bert"], "model"), "vocab.txt").unlink()
    with pytest.raises(InputError, match=r"vocab\.txt"):
        text_vectors("model")


def test_a_model_that_fails_only_when_it_runs_is_refused_on_loading(save, photos):
    save("ViTModel", VISION | {"image_size": 64})
    with pytest.raises(InputError, match="cannot serve as image_encoder"):
        image_vectors("model", photos)


@pytest.fixture
def save_sentence_model(towers):
    """Saves a sentence-transformers model as the folder `model`, and returns it as the library reads it back."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    def make(pooling="mean", dense=False, include_prompt=True, left=False, length=None, **settings):
        torch.manual_seed(0)
        transformer = Transformer(towers["bert"], max_seq_length=length)
        if left:
            transformer.processing_kwargs = {"text": {"padding_side": "left"}}
        pool = Pooling(16, pooling, include_prompt=include_prompt)
        head = [Dense(pool.get_embedding_dimension(), 10)] if dense else []
        model = SentenceTransformer(modules=[transformer, pool, *head, Normalize()], device="cpu", **settings)
        model.save("model", create_model_card=False)
        return SentenceTransformer("model", device="cpu", local_files_only=True)

    return make


@pytest.mark.parametrize(
    ("settings", "prompt_name"),
    [
        ({"pooling": "cls"}, None),
        ({"pooling": "max"}, None),
        ({"pooling": "lasttoken"}, None),
        ({"pooling": "weightedmean"}, None),
        ({"pooling": ("cls", "mean"), "dense": True}, None),
        ({"truncate_dim": 6}, None),
        ({"length": 5}, None),
        ({"prompts": {"query": "hat to "}, "default_prompt_name": "query"}, "query"),
        ({"prompts": {"query": "hat to ", "document": "in silk "}, "default_prompt_name": "query"}, "document"),
        ({"prompts": {"passage": "in silk "}, "include_prompt": False}, "passage"),
    ],
)
def test_a_sentence_transformer_gives_the_librarys_vector(save_sentence_model, settings, prompt_name):
    expected = save_sentence_model(**settings).encode(TEXTS, prompt_name=prompt_name, convert_to_tensor=True)
    assert_same_direction(text_vectors("model"), expected)


@pytest.mark.parametrize("left", [False, True])
def test_the_regions_of_a_sentence_transformer_pass_through_its_dense_module(save_sentence_model, left):
    model = save_sentence_model("max", dense=True, left=left)
    with torch.no_grad():
        batch = model[0](model.preprocess(TEXTS))
        texts = [row[mask.bool()] for row, mask in zip(batch["token_embeddings"], batch["attention_mask"], strict=True)]
        quarters = torch.stack([functional.adaptive_avg_pool1d(text.T, 4).T for text in texts])
        expected = model[2]({"sentence_embedding": quarters})["sentence_embedding"]
    assert batch["attention_mask"][0, 0] == (not left)
    found = frozen.token_states("text", Texts(["", *TEXTS]), options("model")).values[1:, 1:]
    assert_close(found.float(), expected, atol=2e-3, rtol=0)


def test_mean_pooling_has_the_states_and_weight_names_of_the_plain_model(save_sentence_model, towers):
    save_sentence_model()
    ours, plain = (frozen.load_tower("text", options(folder)) for folder in ("model", towers["bert"]))
    assert_close(ours(**ours.prepare(TEXTS)), plain(**plain.prepare(TEXTS)))
    assert ours.state_dict().keys() == plain.state_dict().keys()


def test_ugt_trains_the_top_layer_of_a_sentence_transformer(save_sentence_model, build):
    save_sentence_model("cls", dense=True)
    model, batches = build(start="towers", text_encoder="model", trainable_tower_layers=1)
    model.calculate_loss(next(iter(batches))).backward()
    weights = {name: weight for name, weight in model.named_parameters() if ".tower." in name}
    reached = {name for name, weight in weights.items() if weight.grad is not None}
    assert reached == {name for name in weights if ".layer.1." in name} != set()
    assert any(weight.shape == (10, 16) for weight in weights.values())


@pytest.mark.parametrize(("folder", "part"), [("model", "layer.0.output.dense.weight"), ("model/2_Dense", "bias")])
def test_a_sentence_transformer_with_a_missing_weight_is_refused(save_sentence_model, folder, part):
    save_sentence_model(dense=True)
    drop_weights(folder, part)
    with pytest.raises(InputError, match=r"checkpoint lacks|loading state_dict for Dense"):
        text_vectors("model")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("modules.json", "sentence_transformers.sentence_transformer.modules.pooling.Pooling", "own.Pooling"),
        ("2_Dense/config.json", "torch.nn.modules.activation.Tanh", "own.Pooling"),
    ],
)
def test_a_folders_own_code_is_refused_and_not_run(save_sentence_model, monkeypatch, file, old, new):
    save_sentence_model(dense=True)
    Path("model/own.py").write_text("open('ran', 'w').close()\nclass Pooling: ...")
    monkeypatch.syspath_prepend("model")
    Path("model", file).write_text(Path("model", file).read_text().replace(old, new))
    with pytest.raises(InputError, match=r"own\.Pooling is its own code"):
        text_vectors("model")
    assert not Path("ran").exists()


class MakesAFile:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("folder", ["model", "model/2_Dense"])
def test_a_folder_cannot_ask_for_full_unpickling(save_sentence_model, folder):
    save_sentence_model(dense=True)
    Path(folder, "model.safetensors").unlink()
    torch.save({"weight": MakesAFile()}, Path(folder, "pytorch_model.bin"))
    Path("model/sentence_bert_config.json").write_text('{"model_args": {"weights_only": false}}')
    # With no dtype on record, transformers opens the weights an extra time to find it.
    Path("model/config.json").write_text(Path("model/config.json").read_text().replace('"float32"', "null"))
    with pytest.raises(InputError, match="Weights only load failed"):
        text_vectors("model")
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation_internal"])
@pytest.mark.parametrize("family", ["sentence", "clip"])
def test_a_folder_cannot_ask_for_an_attention_kernel_from_the_hub(save_sentence_model, towers, family, key):
    save_sentence_model() if family == "sentence" else shutil.copytree(towers[family], "model")
    expected, config = text_vectors("model"), json.loads(Path("model/config.json").read_text())
    config[key] = config.get("text_config", {})[key] = "someone/kernel"
    Path("model/config.json").write_text(json.dumps(config))
    assert torch.equal(text_vectors("model"), expected)
