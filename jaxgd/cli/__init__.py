"""The ``jaxgd`` command. Nothing imports JAX until there is work for it."""

import sys

from jaxgd.cli import process


def main() -> None:
    with process.prepared():
        from jaxgd.cli.commands import run

        sys.exit(run(sys.argv[1:]))
