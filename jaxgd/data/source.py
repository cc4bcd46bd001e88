"""`Source`: a model's inputs and observations as numeric arrays, before they are aligned or checked.

The arrays have the shapes in which they were given, and still hold their missing and invalid values. A `Source` also
knows where each row came from, so that an error can point to a line of the user's file.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from jaxgd.data.description import Description
from jaxgd.data.tables import Table
from jaxgd.errors import InputError
from jaxgd.model.formula import Binding
from jaxgd.model.model import Model, formula_model
from jaxgd.model.parameters import Shape
from jaxgd.model.python.flattening import Flattening

# Builds the model once its sizes are known. It takes the shape of each parameter, the names of the fixed ones, the
# number of rows, and the shape of one row of each input.
ModelMaker = Callable[[tuple[Shape, ...], frozenset[str], int, tuple[Shape, ...]], Model]

# A likelihood's test of y. It maps each reason why an observation is impossible to flags shaped as y. A reason
# is a clause such as "a count is negative". If it is a `Message`, its field `remedy` may hold a sentence of advice.
Validator = Callable[[np.ndarray], dict[str, np.ndarray]]

# Which of the options `sigma` and `weights` was given.
Weighting = Literal["none", "sigma", "weights"]


class Source(NamedTuple):
    """A model and the arrays that were found for it."""

    description: Description
    parameters: tuple[str, ...]  # the names of the model's parameters
    columns: tuple[np.ndarray, ...]  # the model's inputs
    y: np.ndarray
    table: Table | None  # None if the data was given as arrays
    model: ModelMaker
    binding: Binding | None = None  # for a formula: which of its names are columns, and which are parameters
    selected: np.ndarray | None = None  # flags for the rows that `where` selects, or None for all
    weighting: Weighting = "none"
    noise: np.ndarray | None = None  # the values of `sigma` or `weights`
    sigma_x: tuple[np.ndarray, ...] = ()  # empty, or one array for each input
    validate_y: Validator | None = None
    label_tests: tuple[np.ndarray, ...] = ()  # for a function: the flags of each test of equality in `where`

    @property
    def flattening(self) -> Flattening | None:
        """How a complex or multidimensional y was laid out as real rows, or None if y is one real number a row."""
        return getattr(self.model, "flattening", None)

    def row_label(self, row: int) -> str:
        """Return where the user finds a row, such as ``row 3``, ``blog.csv, line 7`` or ``y[2, 5]``."""
        if self.flattening:
            return self.flattening.describe_row(row)
        return f"row {row}" if self.table is None else self.table.place(row)


@functools.lru_cache(maxsize=64)
def formula_maker(binding: Binding) -> ModelMaker:
    """Return the `ModelMaker` of a formula. Its model is the same for any number of rows."""

    def make_model(shapes: tuple[Shape, ...], fixed: frozenset[str], rows: int, widths: tuple[Shape, ...]) -> Model:
        if any(shapes) or any(widths):
            raise InputError(
                "In a formula each parameter and each cell is one number. For arrays, use a function.",
                code="array_in_formula",
            )
        return formula_model(binding, fixed)

    return make_model
