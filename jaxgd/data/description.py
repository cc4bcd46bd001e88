"""`Description`: what was fitted and how its data was read.

A saved fit holds this record, so its field names and values are part of the file format. It has all that is needed to
read new data for the model in the way that the fitted data was read.
"""

from typing import Literal, NamedTuple

from jaxgd.model.formula import Formula, parse

# How a model receives its inputs.
#   "columns"  a formula, which takes each by name
#   "array"    one array
#   "mapping"  a dict of columns
#   "matrix"   the columns of a table, side by side in one array of shape (rows, columns)
#   "tuple"    a tuple of arrays
#   "stack"    one array with the inputs along its first axis, as `curve_fit` has them
#   "object"   an object of any other kind, which is passed on untouched
InputForm = Literal["columns", "array", "mapping", "matrix", "tuple", "stack", "object"]


class Description(NamedTuple):
    """The model's text, the names of its inputs, and the units in which dates and times were read."""

    kind: Literal["formula", "function"]
    text: str  # the formula, or the function's name and arguments
    target: str  # what y is called
    inputs: dict[str, str]  # from each input's name in the model to the name of its column in the data
    form: InputForm = "columns"
    width: tuple[int, ...] = ()  # the shape of one row of the first input
    origins: tuple[tuple[str, str], ...] = ()  # each column of dates, with the date from which its days are counted
    notes: tuple[str, ...] = ()  # for the report: which lines and rows were used, and in what units
    shape: tuple[int, ...] = ()  # the shape of y, if it was flattened into rows: see `Flattening`
    clocks: tuple[tuple[str, str], ...] = ()  # each column of dates or times, with its clock: see `clocks.clock_of`

    @property
    def formula(self) -> Formula:
        """The parsed `text`. It exists only if `kind` is "formula"."""
        return parse(self.text, saved=True)
