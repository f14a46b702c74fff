"""What the benchmarks share: synthetic purchases, and running a command under measurement."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# Run in the measured process. Unlike `ru_maxrss`, VmHWM does not start from the parent's size. Linux only.
_MEASURED = """
import sys
from benchmarks.measure import peak_megabytes
from recbole_mm.cli import main
status = main(sys.argv[1:])
print(peak_megabytes())
sys.exit(status)
"""
ROOT = Path(__file__).parent.parent


def purchases(n_users: int, n_items: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic users and items of `count` purchases, with a long tail of items. Pairs may repeat."""
    random = np.random.default_rng(0)
    appeal = random.lognormal(sigma=1.1, size=n_items)
    return random.integers(n_users, size=count), random.choice(n_items, count, p=appeal / appeal.sum())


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
