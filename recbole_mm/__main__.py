"""`python -m recbole_mm`, which `torchrun -m` needs."""

import sys

from recbole_mm.cli import main

sys.exit(main())
