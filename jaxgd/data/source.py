"""The arrays as they were given."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.data.description import Description
from jaxgd.data.inputs import column_named
from jaxgd.data.tables import (
    Table,
)
from jaxgd.errors import InputError
from jaxgd.model.formula import Binding
from jaxgd.model.model import Model, formula_model
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening

# The model, given the parameters' shapes, the fixed ones, the number of rows and the shape of a row of each column.
ModelMaker = Callable[[tuple[Shape, ...], frozenset[str], int, tuple[Shape, ...]], Model]


# A likelihood's test of y: from each reason why an observation is impossible to flags for those that are.
Validator = Callable[[np.ndarray], dict[str, np.ndarray]]


class Source(NamedTuple):
    """The arrays as they were given: not yet checked, and with their gaps."""

    description: Description
    parameters: tuple[str, ...]
    columns: tuple[np.ndarray, ...]
    y: np.ndarray
    table: Table | None
    model: ModelMaker
    binding: Binding | None = None
    selected: np.ndarray | None = None  # the rows that `where` chooses
    weighting: str = "none"
    noise: np.ndarray | None = None  # sigma or the weights
    sigma_x: tuple[np.ndarray, ...] = ()
    validate_y: Validator | None = None
    label_tests: tuple[np.ndarray, ...] = ()  # for a function, the flags of each test of equality in `where`

    @property
    def flattening(self) -> Flattening | None:
        return getattr(self.model, "flattening", None)

    def row_label(self, row: int) -> str:
        if self.flattening:
            return self.flattening.describe_row(row)
        return f"row {row}" if self.table is None else self.table.place(row)

    def labels(self, by: Any) -> Any:
        if not isinstance(by, str):
            return by
        if self.table is None:
            raise InputError(f'by="{by}" names a column, but the data is not a table. Pass the labels themselves.')
        return self.table.labels(column_named(self.table, by))


@functools.lru_cache(maxsize=64)
def formula_maker(binding: Binding) -> ModelMaker:
    def model(shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        if any(shapes) or any(widths):
            raise InputError("In a formula each parameter and each cell is one number. For arrays, use a function.")
        return formula_model(binding, fixed)

    return model
