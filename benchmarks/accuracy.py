"""A Markdown table of accuracy and seconds an epoch, for models and their variants on one dataset.

python benchmarks/accuracy.py dataset/hm --seeds 3 --set mask_at_test=train -- Popularity UGT "UGT encoder_mode=exact"
"""

import argparse
import statistics
import tempfile
from typing import ClassVar

import torch

import recbole_mm
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


@recbole_mm.register
class Popularity(MultiModalRecommender):
    """Ranks by the number of training interactions. RecBole's Pop counts an item once a batch, negatives too."""

    defaults: ClassVar[dict[str, int]] = {"epochs": 1}

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.counts = torch.nn.Parameter(torch.tensor(dataset.pairs().sum(axis=0).T))

    def vectors(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.counts.new_ones(self.n_users, 1), self.counts

    def loss(self, batch: Batch) -> torch.Tensor:
        return 0 * self.counts.sum()


def options_of(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def mean_and_spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.4f}" + (f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("entries", nargs="+", metavar="'MODEL name=value ...'")
    parser.add_argument("--seeds", type=int, default=1, help="runs seeds 1 to this")
    parser.add_argument("--set", nargs="+", default=[], metavar="name=value", help="options for every entry")
    arguments = parser.parse_args()
    print("| Model | Valid Recall@20 | Test Recall@20 | Test NDCG@20 | Best / last epoch | Seconds an epoch |")
    print("|---|---|---|---|---|---|")
    for entry in arguments.entries:
        model, *words = entry.split()
        options = options_of(["state=ERROR", "show_progress=false", *arguments.set, *words])
        runs = []
        for seed in range(1, arguments.seeds + 1):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(recbole_mm.train(model, arguments.dataset, output_dir=folder, seed=seed, **options))
        cells = [
            mean_and_spread([run.valid["recall@20"] for run in runs]),
            mean_and_spread([run.test["recall@20"] for run in runs]),
            mean_and_spread([run.test["ndcg@20"] for run in runs]),
            ", ".join(f"{run.best_epoch} / {len(run.seconds['epochs'])}" for run in runs),
            f"{statistics.median(seconds for run in runs for seconds in run.seconds['epochs']):.2f}",
        ]
        print("|", " | ".join([entry, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
