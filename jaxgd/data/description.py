"""What was fitted, in words that suffice to read new data for the model."""

from typing import NamedTuple

from jaxgd.model.formula import Formula, parse


class Description(NamedTuple):
    kind: str  # "formula" or "function"
    text: str  # the formula, or the function's name and arguments
    target: str  # what y is called
    inputs: dict[str, str]  # from each input's name in the model to its column in the data
    form: str = "columns"  # how a function takes them: "array", "mapping", "matrix", "tuple", "stack" or "object"
    width: tuple[int, ...] = ()  # the shape of one row of its input
    origins: tuple[tuple[str, str], ...] = ()  # for each column of dates, the one from which days are counted
    notes: tuple[str, ...] = ()  # for the report: which lines and rows were used, and in what units
    shape: tuple[int, ...] = ()  # of y, if it was flattened: see `Flattening`
    clocks: tuple[tuple[str, str], ...] = ()  # for columns of dates and times, what `clock_of` says of them

    @property
    def formula(self) -> Formula:
        """`text`, parsed. Only for the kind "formula"."""
        return parse(self.text, saved=True)
