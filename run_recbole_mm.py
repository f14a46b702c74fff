"""Train and test one model; the same as `recbole-mm train`."""

import sys

from recbole_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
