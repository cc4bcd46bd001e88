"""The ``jaxgd`` command.

`commands` declares the flags and `flags` parses their text. `fitting` and `predicting` do the work. They are imported
only once the flags are known to be good, so ``--help`` and a mistyped flag do not wait for JAX to load.
"""

import sys

from jaxgd.cli import process


def main() -> None:
    """Run the command with the arguments of this process, and exit with its status."""
    with process.prepared():
        from jaxgd.cli.commands import run

        sys.exit(run(sys.argv[1:]))
