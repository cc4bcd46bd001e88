"""What a `Fit`, its report and its saved file all work out from the record."""

import math
from typing import Any

import numpy as np

from jaxgd.core.path import Path
from jaxgd.fitting.record import Record


def criteria(record: Record) -> dict[str, float]:
    return {"aic": record.criterion(2), "bic": record.criterion(math.log(max(record.n, 1)))}


def gradient(record: Record) -> dict[str, Any]:
    layout = record.layout
    return layout.named(np.pad(record.gradient, (0, layout.total - layout.size)))


def path(record: Record) -> Path | None:
    table, layout = record.path, record.layout
    if table is None:
        return None
    fixed = np.broadcast_to(record.values[layout.size :], (len(table), layout.total - layout.size))
    return Path(layout.named(np.column_stack([table[:, :-1], fixed])), table[:, -1].copy())
