"""The named tuples in which users get a number with its uncertainty, and the options that choose an interval.

Each is generic in the type of its numbers: a float for one fit, and an array for many curves or many inputs.
"""

from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from jaxgd.docstrings import documented_fields

Number = TypeVar("Number")

# An interval of the fitted curve itself, or of a new observation, which also has noise.
IntervalKind: TypeAlias = Literal["confidence", "prediction"]
# How the confidence intervals of the parameters are computed.
IntervalMethod: TypeAlias = Literal["profile", "wald", "bootstrap"]


@documented_fields
class Interval(NamedTuple, Generic[Number]):
    """The two ends of an interval. It unpacks as ``low, high``.

    Attributes:
        low: the lower end. It is -inf, or the bound, if the data do not limit this side.
        high: the upper end. It is inf, or the bound, if the data do not limit this side.
    """

    low: Number
    high: Number


@documented_fields
class Quantity(NamedTuple, Generic[Number]):
    """A value that is derived from a fit, with its uncertainty. It unpacks as ``value, stderr, low, high``.

    Attributes:
        value: the best estimate.
        stderr: its standard error, which is infinite if the data do not determine the value.
        low: the lower end of its interval.
        high: the upper end of its interval.
    """

    value: Number
    stderr: Number
    low: Number
    high: Number


@documented_fields
class Peak(NamedTuple, Generic[Number]):
    """The size of one line shape in a formula, such as ``gauss(x)``, with 95% intervals.

    Attributes:
        height: the height at its centre, above the other terms of the formula.
        fwhm: the full width at half maximum, in the units of x.
    """

    height: Quantity[Number]
    fwhm: Quantity[Number]
