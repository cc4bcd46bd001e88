"""The ``jaxgd`` command. Nothing imports JAX until there is work for it."""

import sys

from jaxgd.front.cli import process


def main() -> None:
    with process.prepared():
        from jaxgd.front.cli.commands import run

        sys.exit(run(sys.argv[1:]))
