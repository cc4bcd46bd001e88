"""Read a saved fit of any format into an `Estimate` of one curve.

A file may be damaged or foreign. It is checked in three stages: that it is JSON with a known `format_version`, that its
fields have the types in `schema`, and that they agree with each other. The functions of the last stage raise
`ValueError`, as NumPy does when it reshapes an array of the wrong size, and `read_any` reports that as damage.
"""

import json
import math
import os
import sys
from typing import Any, NamedTuple

import msgspec
import numpy as np

from jaxgd.core.path import Path
from jaxgd.core.status import Status
from jaxgd.data.description import Description
from jaxgd.diagnostics.doubts import Doubt, Kind
from jaxgd.errors import InputError
from jaxgd.inference.estimate import DataSummary, Estimate, Joint, Metadata, Question
from jaxgd.inference.identifiability import Degeneracy
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.inference.signature import Signature
from jaxgd.messages import Message, literal
from jaxgd.model.parameters import Parameters
from jaxgd.results.output import FilePath
from jaxgd.results.saved import schema
from jaxgd.solve.solution import How, PoorerMinimum, SearchSummary

_WHERE_FITS_COME_FROM = "A saved fit comes from fit.save, or from jaxgd fit with --save or --json."


class GroupEstimates(NamedTuple):
    """A fit for each label in the column `by`."""

    by: str
    estimates: dict[str, Estimate]


def read(path: FilePath, group: object = None) -> Estimate:
    """Return the fit in a file, or that of one `group` in a file of groups."""
    contents = read_any(path)
    if not isinstance(contents, GroupEstimates):
        if group is not None:
            raise InputError(
                "{file} holds one fit and no groups, so leave out {option.group}.",
                code="saved_fit_has_no_groups",
                file=os.fspath(path),
            )
        return contents
    if group is None or str(group) not in contents.estimates:
        raise InputError(
            '{file} holds a fit for each "{by}". Give {option.group}= one of {labels:list}.',
            code="saved_group_not_chosen",
            file=os.fspath(path),
            by=contents.by,
            labels=list(contents.estimates),
        )
    return contents.estimates[str(group)]


def read_any(path: FilePath) -> Estimate | GroupEstimates:
    """Return the one fit, or the fits of the groups, in a file. A `path` of ``"-"`` is standard input."""
    file_name = "standard input" if path == "-" else os.fspath(path)
    document = _parse(path, file_name)
    _require_known_format(document, file_name)
    try:
        if "groups" not in document:
            return _estimate(msgspec.convert(document, schema.Fit))
        saved = msgspec.convert(document, schema.Groups)
        return GroupEstimates(saved.by, {str(fit.group): _estimate(fit) for fit in saved.groups})
    except (msgspec.ValidationError, ValueError, TypeError, KeyError, OverflowError) as damage:
        raise InputError(
            "{file} is damaged, or is not as it was saved ({cause}). Fit again.",
            code="saved_fit_damaged",
            file=file_name,
            cause=str(damage),
        ) from None


def _parse(path: FilePath, file_name: str) -> Any:
    """Return the JSON value in the file."""
    is_standard_input = path == "-"
    try:
        source = sys.stdin.fileno() if is_standard_input else os.path.expanduser(path)
        with open(source, "rb", closefd=not is_standard_input) as file:
            return json.load(file)
    except OSError as error:
        raise InputError(
            "{file} cannot be read: {cause}.",
            code="saved_fit_unreadable",
            file=file_name,
            cause=error.strerror or str(error),
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            "{file} is damaged or is not a saved fit: it is not JSON ({cause}). {advice}",
            code="saved_fit_not_json",
            file=file_name,
            cause=str(error),
            advice=_WHERE_FITS_COME_FROM,
        ) from None


def _require_known_format(document: Any, file_name: str) -> None:
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(
            "{file} is not a saved fit: it has no valid format_version. {advice}",
            code="not_a_saved_fit",
            file=file_name,
            advice=_WHERE_FITS_COME_FROM,
        )
    if version > schema.FORMAT_VERSION:
        raise InputError(
            "{file} has format_version {version}, and this jaxgd reads {newest}. Upgrade jaxgd.",
            code="saved_fit_too_new",
            file=file_name,
            version=version,
            newest=schema.FORMAT_VERSION,
        )


def _estimate(fit: schema.Fit) -> Estimate:
    """Return the estimate that was saved. Each of its arrays gets a leading axis of one curve."""
    metadata = _metadata(fit)
    parameters = metadata.parameters
    size = parameters.size
    doubts = [Doubt.worded(Kind.SAVED, warning) for warning in _warnings(fit)]
    return Estimate(
        metadata=metadata,
        values=_vector(fit.params, parameters)[None],
        gradient=_vector(fit.gradient, parameters)[None, :size],
        factor=_factor(fit, size)[None],
        undetermined=np.array(fit.undetermined or [False] * size).reshape(1, size),
        n=np.array([fit.n]),
        dof=np.array([fit.dof]),
        mse=_one_curve(fit.mse),
        rmse=_one_curve(fit.rmse),
        r2=_one_curve(fit.r2),
        tss=_one_curve(fit.tss),
        deviance=_one_curve(_deviance(fit, metadata)),
        noise=_one_curve(math.sqrt(float(fit.variance)) if fit.noise is None else fit.noise),
        typical_weight=_one_curve(fit.typical_weight),
        loss_scale=_one_curve(fit.loss_scale or math.nan),
        steps=np.array([fit.steps]),
        status=np.array([fit.status]),
        search=_search(fit.search),
        doubts={0: doubts} if doubts else {},
        minima={0: _poorer_minima(fit, parameters)},
        discounted={0: np.array(fit.discounted or [], int)},
        twins=np.array([_vector(twin, parameters)[:size] for twin in fit.twins]).reshape(1, -1, size),
        path=_path(fit.path, parameters),
        asked=_answers(fit, parameters),
        data_summary=_data_summary(fit),
        noise_levels=_noise_levels(fit),
        degeneracies=_degeneracies(fit.slack, parameters),
    )


def _warnings(fit: schema.Fit) -> list[Message]:
    """Return the warnings, each with its code if the file has one. Their fields are not saved."""
    codes = [""] * len(fit.warnings) if fit.warning_codes is None else fit.warning_codes
    if len(codes) != len(fit.warnings):
        raise ValueError("warning_codes does not hold a code for each of the warnings")
    pairs = zip(fit.warnings, codes, strict=True)
    return [Message(literal(text), code) if code else Message(text) for text, code in pairs]


def _one_curve(value: Any) -> np.ndarray:
    """Return a number or a nested list as floats, with a leading axis of one. NumPy reads "NaN" and "Infinity"."""
    return np.array([value], float)


def _vector(values: schema.ValuesByName, parameters: Parameters, leading: tuple[int, ...] = ()) -> np.ndarray:
    """Return (*leading, all parameters): the `values` in the order of the parameter vector."""
    parts = [np.array(values[name], float).reshape(*leading, len(span)) for name, span in parameters.indices.items()]
    return np.concatenate(parts, axis=-1)


def _metadata(fit: schema.Fit) -> Metadata:
    parameters = _parameters(fit)
    low, high = parameters.unbounded if fit.bounds is None else np.array(fit.bounds, float).reshape(2, parameters.size)
    return Metadata(
        description=_description(fit.model),
        parameters=parameters,
        weighting=fit.weighting,
        loss=fit.loss,
        rule=fit.rule.removesuffix(schema.NUMERICAL_SUFFIX),
        has_numerical_derivatives=fit.rule.endswith(schema.NUMERICAL_SUFFIX),
        device=fit.device,
        signature=_signature(fit.signature),
        joint=_joint(fit.joint),
        bounds=(low, high),
    )


def _description(model: schema.Model) -> Description:
    return Description(
        kind=model.kind,
        text=model.text,
        target=model.target,
        inputs=dict(model.inputs),
        form=model.form,
        width=model.width,
        origins=model.origins,
        notes=model.notes,
        shape=model.shape,
        clocks=model.clocks,
    )


def _parameters(fit: schema.Fit) -> Parameters:
    """Return the layout of the parameters, whose shapes are those of the saved values."""
    model = fit.model
    shapes = tuple(np.shape(fit.params[name]) for name in model.parameters)
    names_agree = sorted(model.parameters) == sorted(fit.params)
    some_are_free = model.fixed < set(fit.params)
    some_are_empty = any(0 in shape for shape in shapes)
    if not names_agree or not some_are_free or some_are_empty:
        raise ValueError("params does not hold the model's parameters")
    if not model.fixed.issuperset(dict(model.ties)):
        raise ValueError("a tied parameter is not among the fixed ones")
    return Parameters(names=model.parameters, shapes=shapes, fixed=model.fixed, ties=model.ties)


def _signature(signature: schema.Signature | None) -> Signature | None:
    if signature is None:
        return None
    return Signature(rows=signature.rows, ranges=signature.ranges, values=np.array(signature.values, float))


def _joint(joint: schema.Joint | None) -> Joint | None:
    if joint is None:
        return None
    return Joint(shared=joint.shared, n=joint.n, rss=float(joint.rss), deviance=float(joint.deviance))


def _factor(fit: schema.Fit, size: int) -> np.ndarray:
    """Return the (p, p) factor of the covariance. Format 1 leaves out its rows of zeros."""
    row_count = len(fit.factor)
    factor = np.zeros((size, size))
    factor[:row_count] = np.array(fit.factor, float).reshape(row_count, size)
    has_every_row = factor.any(axis=1).all()
    is_undetermined = any(fit.undetermined or ())
    is_exact = float(fit.variance) == 0 and row_count == size  # with no noise, the covariance is truly zero
    if not (has_every_row or is_undetermined or is_exact):
        raise ValueError("factor lacks a row, though no parameter is undetermined")
    return factor


def _deviance(fit: schema.Fit, metadata: Metadata) -> schema.Number:
    """Return −2·log-likelihood. Format 1 lacks it, and lacks the weights too, so there it leaves out their term."""
    if fit.deviance is not None:
        return fit.deviance
    mse = float(fit.mse)
    log_mse = math.log(mse) if mse else -math.inf
    misfit = fit.n * (mse if metadata.absolute else log_mse)
    # The AIC in such a file counted every free parameter, where `Estimate.criterion` counts the determined ones.
    undetermined_count = metadata.parameters.size - fit.n + fit.dof
    return misfit + 2 * undetermined_count


def _search(search: schema.Search) -> SearchSummary:
    return SearchSummary(
        how=np.array([How[search.how.upper()]], np.int32),
        starts=np.array([search.starts], np.int32),
        unconverged=np.array([search.unconverged], np.int32),
        unlisted=np.array([search.unlisted], np.int32),
    )


def _poorer_minima(fit: schema.Fit, parameters: Parameters) -> list[PoorerMinimum]:
    """Return the minima other than the fit itself, which leads the saved list if it converged."""
    poorer = fit.minima[1:] if fit.status == Status.CONVERGED else fit.minima
    return [
        PoorerMinimum(params=_vector(minimum.params, parameters), mse=float(minimum.mse), count=minimum.count)
        for minimum in poorer
    ]


def _path(path: schema.Path | None, parameters: Parameters) -> Path | None:
    """Return the free parameters and the MSE at each step."""
    if path is None:
        return None
    free_values = _vector(path.params, parameters, leading=(len(path.mse),))[:, : parameters.size]
    return Path(params=free_values, mse=np.array(path.mse, float))


def _answers(fit: schema.Fit, parameters: Parameters) -> tuple[tuple[Question, np.ndarray], ...]:
    """Return the saved intervals and derived values, in the form of `Estimate.asked`."""
    answers = []
    for intervals in fit.intervals:
        limits = [_vector(intervals.low, parameters), _vector(intervals.high, parameters)]
        answers.append((Question(kind=intervals.method, name="", level=intervals.level), _one_curve(limits)))
    for derived in fit.derived:
        quantity = [derived.value, derived.stderr, derived.low, derived.high]
        answers.append((Question(kind="derived", name=derived.name, level=derived.level), _one_curve(quantity)))
    return tuple(answers)


def _data_summary(fit: schema.Fit) -> DataSummary | None:
    if fit.rows is None:
        return None
    return DataSummary(
        ranges=np.array(fit.rows.ranges, float).reshape(1, len(fit.model.inputs), 2),
        digest=np.array([int(fit.rows.digest, 16)], np.uint64),
        log_weight=_one_curve(fit.rows.log_weight),
        weight_digest=_one_curve(fit.rows.weight_digest),
    )


def _noise_levels(fit: schema.Fit) -> dict[int, NoiseLevels] | None:
    """Return `Estimate.noise_levels`: empty if all the rows have one weight, and None if the file does not say."""
    levels = fit.noise_levels
    if isinstance(levels, msgspec.UnsetType):
        return None
    if levels is None:
        return {}
    lengths_agree = 0 < len(levels.knots) == len(levels.deviations)
    input_exists = levels.input is None or levels.input < len(fit.model.inputs)
    if not (lengths_agree and input_exists):
        raise ValueError("noise_levels does not hold a deviation for each knot of an input")
    return {0: NoiseLevels(input=levels.input, knots=np.array(levels.knots), deviations=np.array(levels.deviations))}


def _degeneracies(degeneracy: schema.Degeneracy | None, parameters: Parameters) -> dict[int, Degeneracy] | None:
    if degeneracy is None:
        return None
    directions = np.array(degeneracy.directions, float).reshape(parameters.size, parameters.size)
    equal_fits = np.array(degeneracy.equal_fits, float).reshape(-1, parameters.total)
    return {0: Degeneracy(directions=directions, equal_fits=equal_fits)}
