"""`Given`: the arguments of `fit` and `fit_many` that hold data or name its columns, before any is read."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxgd.model.formula import parse
from jaxgd.option_types import InputNoise, Noise, Where


@dataclasses.dataclass(kw_only=True, slots=True)
class Given:
    """The data as the user passed it. The docstrings of `fit` and `fit_many` describe each field."""

    data: Any  # a table, the name of a file, or x itself
    y: Any = None  # the observations, or the name of their column
    sigma: Noise | None = None
    weights: Noise | None = None
    sigma_x: InputNoise | None = None
    where: Where | None = None
    by: Any = None  # the group label of each row, or the name of their column
    many: bool = False  # whether y has a first axis with an entry for each curve

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that `by`, `sigma`, `weights` and `sigma_x` name. They are not inputs of the model."""
        errors_in_x = self.sigma_x.values() if isinstance(self.sigma_x, Mapping) else [self.sigma_x]
        return tuple([name for name in (self.by, self.sigma, self.weights, *errors_in_x) if isinstance(name, str)])

    @property
    def hints(self) -> tuple[str, ...]:
        """Every name in the options that may be a column. These help to find the header of a file."""
        names_in_where = parse(self.where, with_text=True).names if isinstance(self.where, str) else ()
        return (*self.named, *names_in_where)


class AsGiven(NamedTuple):
    """Wraps an x that must reach the user's function unchanged, whatever its type or shape, as in `curve_fit`."""

    x: Any
