"""The arguments that hold data."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxgd.model.formula import parse


@dataclasses.dataclass(kw_only=True, slots=True)
class Given:
    """The arguments that hold data or name its columns."""

    data: Any
    y: Any = None
    sigma: Any = None
    weights: Any = None
    sigma_x: Any = None
    where: Any = None
    by: Any = None
    many: bool = False  # whether y has a row for each curve

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that have a use outside the model."""
        errors = self.sigma_x.values() if isinstance(self.sigma_x, Mapping) else [self.sigma_x]
        return tuple([name for name in (self.by, self.sigma, self.weights, *errors) if isinstance(name, str)])

    @property
    def hints(self) -> tuple[str, ...]:
        return (*self.named, *(parse(self.where, with_text=True).names if isinstance(self.where, str) else ()))


class AsGiven(NamedTuple):
    """An x that is to reach the function as it is, whatever it is, as in `curve_fit`."""

    x: Any
