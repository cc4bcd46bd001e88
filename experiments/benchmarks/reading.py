"""How long does jaxgd take to read two columns of a large CSV, beside pandas.read_csv on the same file?

Both round correctly: from pandas 3.1 on, its default precision is the one that was called "round_trip".
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgd

ROWS = 2_000_000
BLOCK = 50_000  # distinct rows: formatting them all would take longer than the measurement
REPEATS = 5


def cases(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, str, str, dict[str, object]]]:
    """A name, the header, a block of rows, and what pandas has to be told."""
    pairs = list(zip(x.tolist(), y.tolist(), strict=True))
    plain = "".join(f"{a!r},{b!r}\n" for a, b in pairs)
    yield "17 digits", "x,y\n", plain, {}
    yield "3 decimals, CRLF", "x,y\r\n", "".join(f"{a:.3f},{b:.3f}\r\n" for a, b in pairs), {}
    yield "decimal commas", "x;y\n", plain.replace(",", ";").replace(".", ","), {"sep": ";", "decimal": ","}
    texts = "".join(f'2024-03-{i % 28 + 1:02},"Lee, {i}",{a!r},{b!r}\n' for i, (a, b) in enumerate(pairs))
    yield "unused text columns", "day,name,x,y\n", texts, {}
    gaps = "".join(f"{a!r},{b if i % 100 else ''}\n" for i, (a, b) in enumerate(pairs, 1))
    yield "1% empty cells", "x,y\n", gaps, {}
    yield "a preamble with a °", "Run 4\nRoom,21 °C\n\nx,y\n", plain, {"skiprows": 3}


def seconds(read: Callable[[], object]) -> float:
    """Of processor time, on all threads."""
    start = time.process_time()
    read()
    return time.process_time() - start


def main(rows: int = ROWS) -> None:
    x, y = np.random.default_rng(0).normal(50, 30, (2, min(rows, BLOCK)))
    print(f"{rows:,} rows, CPU seconds, best of {REPEATS}\n{'file':22}{'jaxgd':>9}{'pandas':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, header, block, told in cases(x, y):
            path.write_bytes((header + block * (rows // len(x))).encode())
            readers = partial(jaxgd.read_table, path, columns=["x", "y"]), partial(pd.read_csv, path, **told)
            np.testing.assert_array_equal(readers[0](), readers[1]()[["x", "y"]])
            ours, theirs = np.min([[seconds(read) for read in readers] for _ in range(REPEATS)], axis=0)
            print(f"{name:22}{ours:8.2f}s{theirs:8.2f}s{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
