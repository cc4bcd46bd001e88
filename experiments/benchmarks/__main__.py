"""Runs the benchmarks, each in a fresh process: `python experiments/benchmarks [NAME ...]`."""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "plain_descent one_fit many_curves real_curves first_call start_up scale memory reading search sums intervals"
).split()
ABOUT = "import jax, os; print(f'jax {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores')"

subprocess.run([sys.executable, "-c", ABOUT], check=True)
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name}. Choose from {', '.join(NAMES)}.")
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
