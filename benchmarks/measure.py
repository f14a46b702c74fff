"""What the benchmarks share: synthetic purchases, and running a command under measurement."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# Run in the measured process. Unlike `ru_maxrss`, VmHWM does not start from the parent's size. Linux only.
_MEASURED = """
import sys
from benchmarks.measure import peak_megabytes
from recbole_mm.cli import main
try:
    sys.exit(main(sys.argv[1:]))
finally:
    print(peak_megabytes())
"""
ROOT = Path(__file__).parent.parent


def purchases(n_users: int, n_items: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic users and items of `count` purchases, with a long tail of items. Pairs may repeat."""
    random = np.random.default_rng(0)
    appeal = random.lognormal(sigma=1.1, size=n_items)
    return random.integers(n_users, size=count), random.choice(n_items, count, p=appeal / appeal.sum())


def write_shop(folder: Path, n_users: int, n_items: int, count: int, widths: Sequence[int]) -> Path:
    """A synthetic dataset with random features. Like the public splits, it validates and tests every user."""
    import pandas as pd

    from dataset_converters.folder import RawDataset, write_folder
    from dataset_converters.vectors import Vectors

    users, items = purchases(n_users, n_items, count)
    users[: 3 * n_users] = np.arange(3 * n_users) % n_users
    parts = np.array(["valid", "test", "train"], dtype=object)[np.minimum(np.arange(count) // n_users, 2)]
    rows = pd.DataFrame({"user_id": users.astype(str), "item_id": items.astype(str), "split": parts})
    ids, random = [str(item) for item in range(n_items)], np.random.default_rng(0)
    vectors = {
        name: Vectors(ids, random.standard_normal((n_items, width), np.float32))
        for name, width in zip(("image", "text"), widths, strict=True)
    }
    write_folder(RawDataset("synthetic: random", rows, pd.DataFrame(index=ids), vectors=vectors), folder)
    return folder


def peak_megabytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def command(words: str, folder: Path, *, quiet: bool = True) -> tuple[str, str]:
    """The seconds and peak memory of `recbole-mm WORDS`, run in `folder`."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r})" + _MEASURED, *words.split()],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else None,
        check=True,
    )
    return f"{time.perf_counter() - started:.1f} s", f"{int(done.stdout.split()[-1]):,} MB"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
