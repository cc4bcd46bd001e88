"""The saved-fit format, as msgspec structs that check the type and the range of each field that is read.

A file also has fields for other programs, such as ``stderr`` and ``covariance``. Those are not declared here, because a
loaded fit computes them again. A field with a default may be absent from the files of earlier releases.

Every file that a release wrote must still open, so a field is never renamed, and never given another meaning.
"""

from typing import Annotated, Any, Literal

import msgspec

from jaxgd.core.status import Status
from jaxgd.option_types import LossName

FORMAT_VERSION = 2

# Strict JSON has no infinity and no NaN. Python's float() and JavaScript's Number() both read these strings.
NON_FINITE_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
# The field `rule` ends with this if the derivatives were finite differences.
NUMERICAL_SUFFIX = " with numerical derivatives"

Number = float | Literal["Infinity", "-Infinity", "NaN"]
NonNegative = Annotated[float, msgspec.Meta(ge=0)] | Literal["Infinity", "NaN"]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Level = Annotated[float, msgspec.Meta(gt=0, lt=1)]
# The limits keep each integer within the NumPy type that will hold it.
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Int32 = Annotated[int, msgspec.Meta(gt=-(2**31), lt=2**31)]
# An array is a nested list.
NumberOrArray = Number | list[Any]
ValuesByName = dict[str, NumberOrArray]


class Model(msgspec.Struct):
    """The fields of a `Description`, and the names of the parameters."""

    kind: Literal["formula", "function"]
    text: str
    target: str
    inputs: Annotated[list[tuple[str, str]], msgspec.Meta(min_length=1)]  # a list keeps its order in any JSON tool
    form: Literal["columns", "array", "mapping", "matrix", "tuple", "stack", "object"]
    width: tuple[Count, ...]
    parameters: tuple[str, ...]
    fixed: frozenset[str]
    ties: tuple[tuple[str, str], ...] = ()
    origins: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    shape: tuple[Count, ...] = ()
    clocks: tuple[tuple[str, str], ...] = ()


class Minimum(msgspec.Struct):
    """An entry of `Fit.minima`."""

    params: ValuesByName
    mse: Number
    count: Int32


class Search(msgspec.Struct):
    """A `SearchSummary`."""

    how: Literal["linear", "local", "search", "rescue"]
    starts: Int32
    unconverged: Int32
    unlisted: Int32


class Path(msgspec.Struct):
    """A recorded descent."""

    params: ValuesByName
    mse: Annotated[list[Number], msgspec.Meta(min_length=1)]


class Signature(msgspec.Struct):
    """The values of a fitted function at a few inputs, by which it is recognised."""

    rows: Count
    ranges: list[tuple[list[float], list[float]]]
    values: list[Number]


class Joint(msgspec.Struct):
    """The totals of the joint fit of which this is one curve."""

    shared: tuple[str, ...]
    n: Count
    rss: NonNegative
    deviance: Number


class DataSummary(msgspec.Struct):
    """A `DataSummary`."""

    ranges: list[tuple[Number, Number]]
    digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    log_weight: Number
    weight_digest: tuple[Number, Number] = ("NaN", "NaN")


class Degeneracy(msgspec.Struct):
    """How the parameters can move at no cost, if the data do not determine them all."""

    directions: list[list[Number]]
    equal_fits: list[list[Number]]


class NoiseLevels(msgspec.Struct):
    """How the noise of a weighted fit changes along the curve."""

    input: Count | None
    knots: list[float]
    deviations: list[Positive]


class Intervals(msgspec.Struct):
    """The answer to one call of `Fit.confint`."""

    method: Literal["profile", "wald", "bootstrap"]
    level: Level
    low: ValuesByName
    high: ValuesByName


class Derived(msgspec.Struct):
    """The answer to one call of `Fit.derive`."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    level: Level
    value: NumberOrArray
    stderr: NumberOrArray
    low: NumberOrArray
    high: NumberOrArray


class Fit(msgspec.Struct):
    """One saved fit. Format 1 has none of the fields that have a default."""

    model: Model
    params: ValuesByName
    gradient: ValuesByName
    status: Status
    warnings: list[str]
    n: Count
    dof: Count
    steps: Count
    mse: NonNegative
    rmse: NonNegative
    r2: Number
    tss: NonNegative
    variance: NonNegative
    typical_weight: Positive
    minima: list[Minimum]
    search: Search
    rule: str
    device: str
    weighting: Literal["none", "sigma", "weights"]
    loss: LossName
    loss_scale: Number | None
    discounted: list[Count] | None
    factor: list[list[Number]]
    undetermined: list[bool] | None
    path: Path | None
    group: int | str = ""
    warning_codes: list[str] | None = None  # one for each of the `warnings`
    noise: NonNegative | None = None
    deviance: Number | None = None
    twins: list[ValuesByName] = []
    signature: Signature | None = None
    rows: DataSummary | None = None
    intervals: list[Intervals] = []
    derived: list[Derived] = []
    joint: Joint | None = None
    bounds: tuple[list[Number], list[Number]] | None = None
    slack: Degeneracy | None = None
    # Null means that all the rows have one weight. If the field is absent, nothing is known of the weights.
    noise_levels: NoiseLevels | None | msgspec.UnsetType = msgspec.UNSET


class Groups(msgspec.Struct):
    """The file that ``jaxgd fit --by`` writes."""

    by: str
    groups: Annotated[list[Fit], msgspec.Meta(min_length=1)]
