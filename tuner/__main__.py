"""`python -m tuner` is the `tuner` command."""

import sys

from tuner.cli.main import entry

sys.exit(entry())
