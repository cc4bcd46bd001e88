"""The whole command on the blog data, against importing what it is built on."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import clock, seconds

BLOG = str(Path(__file__).parent.parent / "data" / "blog.csv")
COMMANDS = {
    "import jax, optax, pandas": ["-c", "import jax, optax, pandas"],
    "jaxgd fit, a line": ["-m", "jaxgd", "fit", BLOG, "users ~ views"],
    "jaxgd fit, a power law with a search": ["-m", "jaxgd", "fit", BLOG, "users ~ a*views**b"],
    "jaxgd --help": ["-m", "jaxgd", "--help"],
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)

        def time_of(arguments):
            command = [sys.executable, *arguments]
            return clock(lambda: subprocess.run(command, env=environment, capture_output=True, check=True), 0)[1]

        firsts, *later = ([time_of(arguments) for arguments in COMMANDS.values()] for _ in range(8))
    medians = [statistics.median(times) for times in zip(*later, strict=True)]
    for name, first, median in zip(COMMANDS, firsts, medians, strict=True):
        print(f"{name}: {seconds(median)} (first run {seconds(first)}); {median / medians[0]:.2f} of the imports' time")


if __name__ == "__main__":
    main()
