"""Write a `Fit` as the JSON that `schema` declares.

Each key is spelled out here, so that renaming a field inside the package cannot change the format.
"""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxgd.inference.estimate import Estimate, Metadata
from jaxgd.inference.fitted import Fitted
from jaxgd.inference.prediction import signature_of
from jaxgd.inference.quantities import Quantity
from jaxgd.results.fit import Fit, internals
from jaxgd.results.saved.schema import FORMAT_VERSION, NON_FINITE_SPELLINGS, NUMERICAL_SUFFIX
from jaxgd.solve.solution import How

# The members of a JSON object. Their values may still be NumPy's, or named tuples: see `plain`.
Members = dict[str, Any]

# The attributes of a `Fit` that are saved under their own names, in this order.
_PUBLIC_FIELDS = """
    params stderr converged status message warnings n dof rss mse rmse r2 reduced_chi2 aic bic covariance correlation
    steps gradient minima twins loss_scale discounted
""".split()


def dumps(fit: Fit) -> str:
    """Return the saved form of `fit`: one JSON object in ASCII, with a line for each member."""
    return "{\n  " + ",\n  ".join(_encoded(_members(fit))) + "\n}\n"


def dumps_groups(by: str, groups: Iterable[tuple[Any, Fit]]) -> str:
    """Return one JSON object for the fits of `groups`, which are pairs of a label and a fit, with a line for each."""
    lines = []
    for label, fit in groups:
        members = {"group": label if type(label) is int else str(label), **_members(fit)}
        lines.append("{" + ", ".join(_encoded(members)) + "}")
    header = _encoded({"format_version": FORMAT_VERSION, "by": by})
    body = '"groups": [\n    ' + ",\n    ".join(lines) + "\n  ]"
    return "{\n  " + ",\n  ".join([*header, body]) + "\n}\n"


def plain(value: Any) -> Any:
    """Return `value` in the types of strict JSON.

    An array becomes a list, a named tuple becomes a dict, and a number that is not finite becomes a string.
    """
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(np.asarray(value)).all() else plain(value.tolist())
    if isinstance(value, float):
        return NON_FINITE_SPELLINGS.get(repr(value), value)
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return value


def _encoded(members: Members) -> list[str]:
    """Return ``"key": value`` for each member."""
    return [f'"{key}": {json.dumps(plain(value), allow_nan=False)}' for key, value in members.items()]


def _members(fit: Fit) -> Members:
    fitted = internals(fit)
    estimate = fitted.estimate
    metadata = estimate.metadata
    noise = estimate.noise.item()
    return {
        "format_version": FORMAT_VERSION,
        "model": _model(metadata),
        **{name: getattr(fit, name) for name in _PUBLIC_FIELDS},
        "warning_codes": [warning.code for warning in fit.warnings],
        "search": _search(estimate),
        "rule": metadata.rule + (NUMERICAL_SUFFIX if metadata.has_numerical_derivatives else ""),
        "device": metadata.device,
        "weighting": metadata.weighting,
        "loss": metadata.loss,
        "joint": _joint(metadata),
        "bounds": metadata.bounds,
        "tss": estimate.tss[0],
        "noise": noise,
        "deviance": estimate.deviance[0],
        "typical_weight": estimate.typical_weight[0],
        "factor": estimate.factor[0],
        "raw_rss": fit.rmse * fit.rmse * fit.n,  # a product overflows to infinity, where ** would raise
        "variance": noise * noise,
        "undetermined": estimate.undetermined[0] if estimate.undetermined.any() else None,
        "slack": _degeneracy(fitted),
        **_noise_levels_if_known(fitted),
        "signature": _signature(fitted),
        "intervals": _intervals(estimate),
        "derived": _derived(estimate),
        "peaks": fit.peaks,
        "rows": _rows(fitted),
        "path": fit.path,
    }


def _model(metadata: Metadata) -> Members:
    description = metadata.description
    parameters = metadata.parameters
    return {
        "kind": description.kind,
        "text": description.text,
        "target": description.target,
        "inputs": list(description.inputs.items()),
        "form": description.form,
        "width": description.width,
        "origins": description.origins,
        "notes": description.notes,
        "shape": description.shape,
        "clocks": description.clocks,
        "parameters": parameters.names,
        "fixed": [name for name in parameters.names if name in parameters.fixed],
        "ties": parameters.ties,
    }


def _search(estimate: Estimate) -> Members:
    search = estimate.search
    return {
        "how": How(search.how.item()).name.lower(),
        "starts": search.starts[0],
        "unconverged": search.unconverged[0],
        "unlisted": search.unlisted[0],
    }


def _joint(metadata: Metadata) -> Members | None:
    joint = metadata.joint
    if joint is None:
        return None
    return {"shared": joint.shared, "n": joint.n, "rss": joint.rss, "deviance": joint.deviance}


def _degeneracy(fitted: Fitted) -> Members | None:
    degeneracy = fitted.degeneracies.get(0)
    if degeneracy is None:
        return None
    return {"directions": degeneracy.directions, "equal_fits": degeneracy.equal_fits}


def _noise_levels_if_known(fitted: Fitted) -> Members:
    """Return the member ``noise_levels``, or no member for a fit that was itself loaded without it."""
    if fitted.noise_levels is None:
        return {}
    levels = fitted.noise_levels.get(0)
    if levels is None:
        return {"noise_levels": None}
    return {"noise_levels": {"input": levels.input, "knots": levels.knots, "deviations": levels.deviations}}


def _signature(fitted: Fitted) -> Members | None:
    signature = signature_of(fitted)
    if signature is None:
        return None
    return {"rows": signature.rows, "ranges": signature.ranges, "values": signature.values}


def _intervals(estimate: Estimate) -> list[Members]:
    named = estimate.metadata.parameters.named
    intervals = []
    for question, limits in estimate.asked:
        if not question.is_derived:
            low, high = limits[0]
            intervals.append({"method": question.kind, "level": question.level, "low": named(low), "high": named(high)})
    return intervals


def _derived(estimate: Estimate) -> list[Members]:
    return [
        {"name": question.name, "level": question.level, **Quantity._make(answer[0])._asdict()}
        for question, answer in estimate.asked
        if question.is_derived
    ]


def _rows(fitted: Fitted) -> Members:
    summary = fitted.data_summary
    return {
        "ranges": summary.ranges[0],
        "digest": f"{summary.digest[0]:016x}",  # as text, since JavaScript would round a 64-bit integer
        "log_weight": summary.log_weight[0],
        "weight_digest": summary.weight_digest[0],
    }
