"""The saved-fit format: strict JSON that holds a `Fit`'s fields by name, and what restores its estimate."""

import json
import math
import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from jaxgd.core.status import Status
from jaxgd.data.description import Description
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.errors import InputError
from jaxgd.inference.data_summary import data_summary, noise_levels, slack
from jaxgd.inference.delta import peaks
from jaxgd.inference.estimate import DataSummary, Estimate, Joint, Metadata, Question
from jaxgd.inference.identifiability import Slack
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.inference.prediction import signature_of
from jaxgd.inference.quantities import Peak, Quantity
from jaxgd.inference.signature import Signature
from jaxgd.likelihood import LIKELIHOODS
from jaxgd.messages import Message, listed
from jaxgd.model.parameters import Parameters
from jaxgd.results.fit import Fit, internals
from jaxgd.results.output import FilePath
from jaxgd.solve.solution import How, Minimum, SearchSummary

FORMAT_VERSION = 2
# Strict JSON has no such numbers. Python's float() and JavaScript's Number() both read these strings.
_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}

_Number = float | Literal["Infinity", "-Infinity", "NaN"]
_Size = Annotated[float, msgspec.Meta(ge=0)] | Literal["Infinity", "NaN"]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Tally = Annotated[int, msgspec.Meta(gt=-(2**31), lt=2**31)]
_Level = Annotated[float, msgspec.Meta(gt=0, lt=1)]
_Values = dict[str, _Number | list[Any]]


class _Model(msgspec.Struct):
    kind: Literal["formula", "function"]
    text: str
    target: str
    inputs: Annotated[list[tuple[str, str]], msgspec.Meta(min_length=1)]
    form: Literal["columns", "array", "mapping", "matrix", "tuple", "stack", "object"]
    width: tuple[_Count, ...]
    parameters: tuple[str, ...]
    fixed: frozenset[str]
    ties: tuple[tuple[str, str], ...] = ()
    origins: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    shape: tuple[_Count, ...] = ()
    clocks: tuple[tuple[str, str], ...] = ()


class _Minimum(msgspec.Struct):
    params: _Values
    mse: _Number
    count: _Tally


class _Search(msgspec.Struct):
    how: Literal["linear", "local", "search", "rescue"]
    starts: _Tally
    unconverged: _Tally
    unlisted: _Tally


class _Path(msgspec.Struct):
    params: _Values
    mse: Annotated[list[_Number], msgspec.Meta(min_length=1)]


class _Signature(msgspec.Struct):
    rows: _Count
    ranges: list[tuple[list[float], list[float]]]
    values: list[_Number]


class _Joint(msgspec.Struct):
    shared: tuple[str, ...]
    n: _Count
    rss: _Size
    deviance: _Number


class _Rows(msgspec.Struct):
    ranges: list[tuple[_Number, _Number]]
    digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    log_weight: _Number
    weight_digest: tuple[_Number, _Number] = ("NaN", "NaN")


class _Slack(msgspec.Struct):
    directions: list[list[_Number]]
    equal_fits: list[list[_Number]]


class _NoiseLevels(msgspec.Struct):
    input: _Count | None
    knots: list[float]
    deviations: list[Annotated[float, msgspec.Meta(gt=0)]]


class _Intervals(msgspec.Struct):
    method: Literal["profile", "wald", "bootstrap"]
    level: _Level
    low: _Values
    high: _Values


class _Derived(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    level: _Level
    value: _Number | list[Any]
    stderr: _Number | list[Any]
    low: _Number | list[Any]
    high: _Number | list[Any]


class _Fit(msgspec.Struct):
    """The fields that are read. Those with a default came with format 2."""

    model: _Model
    params: _Values
    gradient: _Values
    status: Status
    warnings: list[str]
    n: _Count
    dof: _Count
    steps: _Count
    mse: _Size
    rmse: _Size
    r2: _Number
    tss: _Size
    variance: _Size
    typical_weight: Annotated[float, msgspec.Meta(gt=0)]
    minima: list[_Minimum]
    search: _Search
    rule: str
    device: str
    weighting: Literal["none", "sigma", "weights"]
    loss: Literal[tuple(LIKELIHOODS)]  # type: ignore[valid-type]
    loss_scale: _Number | None
    discounted: list[_Count] | None
    factor: list[list[_Number]]
    undetermined: list[bool] | None
    path: _Path | None
    group: int | str = ""
    noise: _Size | None = None
    deviance: _Number | None = None
    twins: list[_Values] = []
    signature: _Signature | None = None
    rows: _Rows | None = None
    intervals: list[_Intervals] = []
    derived: list[_Derived] = []
    joint: _Joint | None = None
    bounds: tuple[list[_Number], list[_Number]] | None = None
    slack: _Slack | None = None
    noise_levels: _NoiseLevels | None | msgspec.UnsetType = msgspec.UNSET


class _Groups(msgspec.Struct):
    by: str
    groups: Annotated[list[_Fit], msgspec.Meta(min_length=1)]


class Groups(NamedTuple):
    """A fit for each label in the column `by`."""

    by: str
    estimates: dict[str, Estimate]


def dumps(fit: Fit) -> str:
    """ASCII, with a line for each field."""
    return _object(_fields(fit), ",\n  ", "{\n  ", "\n}\n")


def dumps_groups(by: str, groups: Iterable[tuple[Any, Fit]]) -> str:
    """One object, with a line for each group's saved fit."""
    labelled = ({"group": label if type(label) is int else str(label), **_fields(fit)} for label, fit in groups)
    opening = _object({"format_version": FORMAT_VERSION, "by": by}, ",\n  ", "{\n  ", ',\n  "groups": [\n    ')
    return opening + ",\n    ".join(_object(fields, ", ", "{", "}") for fields in labelled) + "\n  ]\n}\n"


def _object(fields: dict[str, Any], between: str, opening: str, closing: str) -> str:
    members = (f'"{key}": {json.dumps(plain(value), allow_nan=False)}' for key, value in fields.items())
    return opening + between.join(members) + closing


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(np.asarray(value)).all() else plain(value.tolist())
    if isinstance(value, float):
        return _SPELLINGS.get(repr(value), value)
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    return [plain(entry) for entry in value] if isinstance(value, list | tuple) else value


def _fields(fit: Fit) -> dict[str, Any]:
    estimate, method = internals(fit).estimate, internals(fit).estimate.metadata
    parameters, search = method.parameters, {name: counts.item() for name, counts in estimate.search.fields().items()}
    levels = noise_levels(estimate, internals(fit).model_and_data)
    public = "params stderr converged status message warnings n dof rss mse rmse r2 reduced_chi2 aic bic covariance"
    public += " correlation steps gradient minima twins loss_scale discounted"
    return {
        "format_version": FORMAT_VERSION,
        "model": {
            **method.description._asdict(),
            "inputs": list(method.description.inputs.items()),  # lists keep their order through any JSON tool
            "parameters": parameters.names,
            "fixed": [name for name in parameters.names if name in parameters.fixed],
            "ties": parameters.ties,
        },
        **{name: getattr(fit, name) for name in public.split()},
        "search": search | {"how": How(search["how"]).name.lower()},
        **{name: getattr(method, name) for name in ("rule", "device", "weighting", "loss", "joint", "bounds")},
        **{name: getattr(estimate, name)[0] for name in ("tss", "noise", "deviance", "typical_weight", "factor")},
        "raw_rss": fit.rmse * fit.rmse * fit.n,
        "variance": estimate.noise.item() * estimate.noise.item(),
        "undetermined": estimate.undetermined[0] if estimate.undetermined.any() else None,
        "slack": slack(estimate, internals(fit).model_and_data).get(0),
        **({} if levels is None else {"noise_levels": levels.get(0)}),
        "signature": signature_of(internals(fit)),
        **_answers(fit),
        "path": fit.path,
    }


def _answers(fit: Fit) -> dict[str, Any]:
    named, intervals, derived = internals(fit).estimate.metadata.parameters.named, [], []
    for (kind, name, level), (found,) in internals(fit).estimate.asked:
        if name:
            derived.append({"name": name, "level": level, **Quantity(*found)._asdict()})
        else:
            intervals.append({"method": kind, "level": level, "low": named(found[0]), "high": named(found[1])})
    shapes, rows = (
        peaks(internals(fit).estimate, internals(fit).model_and_data).items(),
        data_summary(internals(fit).estimate, internals(fit).model_and_data),
    )
    return {
        "intervals": intervals,
        "derived": derived,
        "peaks": {label: Peak(*map(Quantity._make, found[0].T)) for label, found in shapes},
        "rows": {name: part[0] for name, part in rows.fields().items()} | {"digest": f"{rows.digest[0]:016x}"},
    }


def read(path: FilePath, group: Any = None) -> Estimate:
    """The fit in a file, or that of one `group` in a file of groups."""
    found, name = read_any(path), os.fspath(path)
    if not isinstance(found, Groups):
        if group is not None:
            raise InputError(f"{name} holds one fit and no groups, so leave out group.")
        return found
    if group is None or str(group) not in found.estimates:
        raise InputError(f'{name} holds a fit for each "{found.by}". Give group= one of {listed(found.estimates)}.')
    return found.estimates[str(group)]


def read_any(path: FilePath) -> Estimate | Groups:
    """From a file, or from standard input as ``"-"``."""
    name = "standard input" if path == "-" else os.fspath(path)
    document = _document(path, name)
    try:
        if "groups" not in document:
            return _estimate(msgspec.convert(document, _Fit))
        found = msgspec.convert(document, _Groups)
        return Groups(found.by, {str(fit.group): _estimate(fit) for fit in found.groups})
    except (msgspec.ValidationError, ValueError, TypeError, KeyError, OverflowError) as damage:
        raise InputError(f"{name} is damaged, or is not as it was saved ({damage}). Fit again.") from None


def _document(path: FilePath, name: str) -> dict[str, Any]:
    advice = "A saved fit comes from fit.save, or from jaxgd fit with --save or --json."
    try:
        with open(sys.stdin.fileno() if path == "-" else os.path.expanduser(path), "rb", closefd=path != "-") as file:
            document = json.load(file)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged or is not a saved fit: it is not JSON ({error}). {advice}") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is not a saved fit: it has no valid format_version. {advice}")
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format_version {version}, and this jaxgd reads {FORMAT_VERSION}. Upgrade jaxgd.")
    return document


def _method(fit: _Fit) -> Metadata:
    model = fit.model
    shapes = tuple(np.shape(fit.params[name]) for name in model.parameters)
    if sorted(model.parameters) != sorted(fit.params) or not model.fixed < set(fit.params) or not all(map(all, shapes)):
        raise ValueError("params does not hold the model's parameters")
    if not model.fixed.issuperset(dict(model.ties)):
        raise ValueError("a tied parameter is not among the fixed ones")
    words: Any = {name: getattr(model, name) for name in Description._fields} | {"inputs": dict(model.inputs)}
    joint: Any = fit.joint and Joint(fit.joint.shared, fit.joint.n, float(fit.joint.rss), float(fit.joint.deviance))
    signature: Any = fit.signature and Signature(
        fit.signature.rows, fit.signature.ranges, np.array(fit.signature.values, float)
    )
    parameters = Parameters(model.parameters, shapes, model.fixed, model.ties)
    low, high = parameters.unbounded if fit.bounds is None else np.array(fit.bounds, float).reshape(2, parameters.size)
    return Metadata(
        Description(**words),
        parameters,
        *(fit.weighting, fit.loss, fit.rule, fit.device),
        absolute=fit.weighting == "sigma" or LIKELIHOODS[fit.loss].fixes_noise,
        signature=signature,
        joint=joint,
        bounds=(low, high),
    )


def _factor(fit: _Fit, size: int) -> np.ndarray:
    """Format 1 leaves out the rows of zeros."""
    factor = np.zeros((1, size, size))
    factor[0, : len(fit.factor)] = np.array(fit.factor, float).reshape(len(fit.factor), size)
    is_exact = float(fit.variance) == 0
    if not (factor[0].any(axis=1).all() or any(fit.undetermined or ()) or (is_exact and len(fit.factor) == size)):
        raise ValueError("factor lacks a row, though no parameter is undetermined")
    return factor


def _slack(fit: _Fit, parameters: Parameters) -> dict[int, Slack] | None:
    if fit.slack is None:
        return None
    directions = np.array(fit.slack.directions, float).reshape(parameters.size, parameters.size)
    return {0: Slack(directions, np.array(fit.slack.equal_fits, float).reshape(-1, parameters.total))}


def _noise_levels(fit: _Fit) -> dict[int, NoiseLevels] | None:
    if not isinstance(levels := fit.noise_levels, _NoiseLevels):
        return {} if levels is None else None
    if not 0 < len(levels.knots) == len(levels.deviations) or (levels.input or 0) >= len(fit.model.inputs):
        raise ValueError("noise_levels does not hold a deviation for each knot of an input")
    return {0: NoiseLevels(levels.input, np.array(levels.knots), np.array(levels.deviations))}


def _estimate(fit: _Fit) -> Estimate:
    method = _method(fit)
    parameters, size, mse = method.parameters, method.parameters.size, float(fit.mse)

    def vectors(named: _Values, *leading: int) -> np.ndarray:
        parts = [np.array(named[name], float).reshape(*leading, len(at)) for name, at in parameters.indices.items()]
        return np.concatenate(parts, axis=-1)

    factor, path = _factor(fit, size), None
    if fit.path:
        path = np.column_stack([vectors(fit.path.params, len(fit.path.mse))[:, :size], np.array(fit.path.mse, float)])[
            None
        ]
    # Format 1 has neither, nor the weights that would add to the deviance.
    noise = math.sqrt(float(fit.variance)) if fit.noise is None else fit.noise
    unweighted = mse * fit.n if method.absolute else fit.n * math.log(mse) if mse else -math.inf
    deviance = unweighted + 2 * (size - fit.n + fit.dof) if fit.deviance is None else fit.deviance
    numbers = {name: getattr(fit, name) for name in ("mse", "rmse", "r2", "tss", "typical_weight")}
    numbers |= {"deviance": deviance, "noise": noise, "loss_scale": fit.loss_scale or math.nan}
    arrays: dict[str, Any] = {name: np.array([number], float) for name, number in numbers.items()}
    arrays |= {name: np.array([getattr(fit, name)]) for name in ("n", "dof", "steps", "status")}
    search = msgspec.structs.asdict(fit.search) | {"how": How[fit.search.how.upper()]}
    poorer = fit.minima[fit.status == Status.CONVERGED :]
    data_summary = (
        None
        if fit.rows is None
        else DataSummary(
            np.array(fit.rows.ranges, float).reshape(1, len(fit.model.inputs), 2),
            np.array([int(fit.rows.digest, 16)], np.uint64),
            np.array([fit.rows.log_weight], float),
            np.array([fit.rows.weight_digest], float),
        )
    )
    asked = [(Question(own.method, "", own.level), [vectors(own.low), vectors(own.high)]) for own in fit.intervals]
    asked += [(Question("derived", own.name, own.level), list(msgspec.structs.astuple(own)[2:])) for own in fit.derived]
    return Estimate(
        metadata=method,
        values=vectors(fit.params, 1),
        gradient=vectors(fit.gradient, 1)[:, :size],
        factor=factor,
        undetermined=np.array(fit.undetermined or [False] * size).reshape(1, size),
        **arrays,
        search=SearchSummary(**{name: np.array([count], np.int32) for name, count in search.items()}),
        doubts={0: [Doubt.worded(Kind.SAVED, Message(text)) for text in fit.warnings]} if fit.warnings else {},
        minima={0: [Minimum(vectors(each.params), float(each.mse), each.count) for each in poorer]},
        discounted={0: np.array(fit.discounted or [], int)},
        twins=np.array([vectors(twin)[:size] for twin in fit.twins]).reshape(1, -1, size),
        path=path,
        data_summary=data_summary,
        asked=tuple((question, np.array([answer], float)) for question, answer in asked),
        noise_levels=_noise_levels(fit),
        slack=_slack(fit, parameters),
    )
