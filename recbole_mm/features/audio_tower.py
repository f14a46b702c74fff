"""A pretrained Hugging Face audio model, reduced to one vector an item."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_mm.data.audio import Sound
from recbole_mm.features.loading import load_model, loading
from recbole_mm.features.towers import Tower

_WINDOW_SECONDS = 30  # Whisper's own, and a bound on the cost of attention for models that take any length
_AST_HOP = 160  # samples from one frame of its spectrogram to the next
_INPUTS = {"input_values", "input_features", "is_longer"}


class AudioTower(Tower):
    """A sound that is longer than the model takes is cut into equal windows, whose vectors are averaged.

    A batch is one item's windows, because padding to another item's length would change the states of wav2vec 2.0.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        with loading("audio_encoder", folder):
            from transformers import AutoFeatureExtractor

            model, missing = load_model(folder)
            self.family: str = model.config.model_type
            self.network = model.get_encoder() if model.config.is_encoder_decoder else model
            self.run = getattr(self.network, "get_audio_features", self.network.forward)
            if not _INPUTS & set(inspect.signature(self.run).parameters):
                raise ValueError("it is a model of another modality")
            self.extractor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
            self.rate: int = self.extractor.sampling_rate
            sweep = np.sin(np.linspace(0, 100, self.rate) ** 2)
            self._freeze_and_check([Sound(sweep, self.rate)], missing)

    @property
    def window(self) -> int:
        """In samples. The feature extractor would drop whatever is longer."""
        if self.family == "audio-spectrogram-transformer":
            return self.extractor.max_length * _AST_HOP
        own = getattr(self.extractor, "n_samples", None) or getattr(self.extractor, "nb_max_samples", None)
        return own or _WINDOW_SECONDS * self.rate

    def prepare(self, contents: list[Sound]) -> dict[str, Tensor]:
        [samples] = (sound.at(self.rate) for sound in contents)
        count = math.ceil(len(samples) / self.window)
        windows = samples[: len(samples) // count * count].reshape(count, -1)
        # One at a time, as CLAP's extractor treats a random one of a batch differently.
        parts = [self.extractor(window, sampling_rate=self.rate, return_tensors="pt") for window in windows]
        inputs = {name: torch.cat([part[name] for part in parts]) for name in _INPUTS & set(parts[0])}
        return inputs | {"length": torch.tensor(windows.shape[1])}

    def forward(self, length: Tensor, **inputs: Tensor) -> Tensor:
        # wav2vec 2.0 draws for its layer drop even when frozen, and a run must not depend on what the cache held.
        with torch.random.fork_rng(devices=[]):
            output = self.run(**inputs)
        return self._vectors(output, int(length)).float().mean(0)[None, None]

    def _vectors(self, output: Any, length: int) -> Tensor:
        for name in ("audio_embeds", "pooler_output"):
            if name in output:
                return output[name]
        states = output.last_hidden_state
        if self.family == "whisper":  # the other states are of the padding up to a whole window
            states = states[:, : math.ceil(states.shape[1] * length / self.window)]
        return states.float().mean(1)
