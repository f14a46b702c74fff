"""A sentence-transformers model as a tower. The library does its prompt, pooling and Dense modules."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from recbole_mm.features import hub
from recbole_mm.features.loading import MODEL_ARGUMENTS, loading, missing_tensors, require_vocabulary
from recbole_mm.features.towers import REGIONS, SAMPLE_TEXTS, Tower, clip, text_regions

_AFTER_POOLING = {"Dense", "LayerNorm", "Dropout", "Normalize"}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


class SentenceTower(Tower):
    def __init__(self, folder: Path, max_tokens: int) -> None:
        super().__init__()
        with loading("text_encoder", folder):
            modules = hub.sentence_modules(folder)
            _check_modules(folder, modules)
            from sentence_transformers import SentenceTransformer

            model: Any = SentenceTransformer(
                str(folder),
                device="cpu",
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs=dict(MODEL_ARGUMENTS),
            )
            transformer, *head = model
            # Normalising only scales the vector, and those who need unit length do it themselves.
            if _kind(modules[-1]) == "Normalize":
                head.pop()
            self.network, self.head = transformer.auto_model, nn.Sequential(*head)
            # Methods are held, not modules, so that the state dict lists each weight once.
            self.preprocess, self.run = model.preprocess, transformer.forward
            self.width = model.truncate_dim
            self.max_tokens = model.max_seq_length = min(max_tokens, model.max_seq_length)
            prompts = map(model.prompts.get, (*_DOCUMENT_PROMPTS, model.default_prompt_name))
            self.prompt = next(filter(None, prompts), None)
            source = folder / modules[0]["path"]
            require_vocabulary(model.tokenizer, source)
            # The library does not pass on the loading report, so it takes a second load.
            _, report = type(self.network).from_pretrained(
                source, config=self.network.config, output_loading_info=True, **MODEL_ARGUMENTS
            )
            self._freeze_and_check(SAMPLE_TEXTS, missing_tensors(self.network, report))

    def prepare(self, contents: list[str]) -> dict[str, Tensor]:
        texts = [clip(text, self.max_tokens) for text in contents]
        features = self.preprocess(texts, prompt=self.prompt, task="document")
        self.modality = features.pop("modality")  # the same for every batch, and not a tensor
        return {name: torch.as_tensor(value) for name, value in features.items()}

    def forward(self, prompt_length: Tensor | None = None, **inputs: Tensor) -> Tensor:
        features = self.run({**inputs, "modality": self.modality})
        if prompt_length is not None:
            features["prompt_length"] = int(prompt_length)
        regions = text_regions(features["token_embeddings"], inputs["attention_mask"]).flatten(0, 1)[:, None]
        summary = self.head(features)["sentence_embedding"]
        # Each region is pooled as a text of one token, which every mode leaves as it is.
        mask = inputs["attention_mask"].new_ones(len(regions), 1)
        regions = self.head({"token_embeddings": regions, "attention_mask": mask})["sentence_embedding"]
        return torch.cat([summary[:, None], regions.unflatten(0, (-1, REGIONS))], dim=1)[..., : self.width]


def _kind(module: dict[str, str]) -> str:
    return module["type"].split(".")[-1]


def _check_modules(folder: Path, modules: list[dict[str, str]]) -> None:
    """The library imports the classes that these files name, so they are checked before it sees them."""
    for module in modules:
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"its module {module['type']} is its own code, which is never run")
    kinds = [_kind(module) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= _AFTER_POOLING:
        raise ValueError(f"its modules are {', '.join(kinds)}, and a Transformer followed by Pooling is needed")
    for module in modules:
        if _kind(module) == "Dense":
            activation = json.loads((folder / module["path"] / "config.json").read_bytes()).get("activation_function")
            if activation and not activation.startswith("torch.nn."):
                raise ValueError(f"its activation {activation} is its own code, which is never run")
