"""The saved-fit format: strict JSON that holds a `Fit`'s fields by name, and what restores its record."""

import json
import os
import sys
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.core.status import Status
from jaxgd.errors import InputError, listed
from jaxgd.inference.record import Description, Record, Search
from jaxgd.io.output import FilePath, atomic
from jaxgd.model.model import Parameters
from jaxgd.solve.loss import LOSSES

FORMAT_VERSION = 1
# Strict JSON has no such numbers. Python's float() and JavaScript's Number() both read these strings.
_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
_SCALARS = ("mse", "raw_rss", "tss", "variance", "typical_weight")


class Groups(NamedTuple):
    """A fit for each label in the column `by`."""

    by: str
    records: dict[str, Record]


def write(record: Record, path: FilePath) -> None:
    content = dumps(record).encode()
    with atomic(path) as file:
        file.write(content)


def dumps(record: Record) -> str:
    """ASCII, with a line for each field."""
    return _object(_fields(record), ",\n  ", "{\n  ", "\n}\n")


def dumps_groups(by: str, groups: Iterable[tuple[Any, Record]]) -> str:
    """One object, with a line for each group's saved fit."""
    fits = [_object({"group": _label(label), **_fields(record)}, ", ", "{", "}") for label, record in groups]
    opening = _object({"format_version": FORMAT_VERSION, "by": by}, ",\n  ", "{\n  ", ',\n  "groups": [\n    ')
    return opening + ",\n    ".join(fits) + "\n  ]\n}\n"


def _label(label: Any) -> int | str:
    return label if type(label) is int else str(label)


def _object(fields: dict[str, Any], between: str, opening: str, closing: str) -> str:
    members = (f'"{key}": {json.dumps(_plain(value), allow_nan=False)}' for key, value in fields.items())
    return opening + between.join(members) + closing


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(np.asarray(value)).all() else _plain(value.tolist())
    if isinstance(value, float):
        return _SPELLINGS.get(repr(value), value)
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple) else value


def _fields(record: Record) -> dict[str, Any]:
    layout, description = record.layout, record.description

    def attributes(*names: str) -> dict[str, Any]:
        return {name: getattr(record, name) for name in names}

    return {
        "format_version": FORMAT_VERSION,
        "model": {
            **description._asdict(),
            "inputs": list(description.inputs.items()),  # lists keep their order through any JSON tool
            "parameters": layout.names,
            "fixed": [name for name in layout.names if name in layout.fixed],
        },
        "params": layout.named(record.values),
        "stderr": layout.named(record.errors),
        "converged": record.status == Status.CONVERGED,
        "status": int(record.status),
        "message": record.message,
        "warnings": record.doubts,
        **attributes("n", "dof", "rss", "mse", "rmse", "r2", "reduced_chi2"),
        **record.criteria,
        **attributes("covariance", "correlation", "steps"),
        "gradient": record.named_gradient,
        **attributes("minima", "search", "rule", "device", "weighting", "loss", "loss_scale", "discounted"),
        **attributes(*_SCALARS, "factor", "undetermined"),
        "path": record.named_path,
    }


def read(path: FilePath, group: Any = None) -> Record:
    """The fit in a file, or that of one `group` in a file of groups."""
    found, name = read_any(path), os.fspath(path)
    if not isinstance(found, Groups):
        if group is not None:
            raise InputError(f"{name} holds one fit and no groups, so leave out group.")
        return found
    if group is None or str(group) not in found.records:
        raise InputError(f'{name} holds a fit for each "{found.by}". Give group= one of {listed(found.records)}.')
    return found.records[str(group)]


def read_any(path: FilePath) -> Record | Groups:
    """From a file, or from standard input as ``"-"``."""
    name = "standard input" if path == "-" else os.fspath(path)
    document = _document(path, name)
    try:
        if "groups" not in document:
            return _record(document)
        records = {str(_typed(fit, "group", int, str)): _record(fit) for fit in _each(document, "groups", dict)}
        _require(records, "groups")
        return Groups(_typed(document, "by", str), records)
    except _Damage as damage:
        raise InputError(f'{name} is damaged: "{damage}" is missing or is not as it was saved. Fit again.') from None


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


class _Damage(Exception):
    """Holds the name of the field at fault."""


def _require(condition: Any, key: str) -> None:
    if not condition:
        raise _Damage(key)


def _typed(fields: dict[str, Any], key: str, *types: type) -> Any:
    _require(key in fields and type(fields[key]) in types, key)
    return fields[key]


def _each(fields: dict[str, Any], key: str, kind: type) -> list[Any]:
    _require(all(type(entry) is kind for entry in _typed(fields, key, list)), key)
    return fields[key]


def _choice(fields: dict[str, Any], key: str, choices: Collection[Any]) -> Any:
    _require(_typed(fields, key, str, int) in choices, key)
    return fields[key]


def _count(fields: dict[str, Any], key: str) -> int:
    return _choice({key: _typed(fields, key, int)}, key, range(2**63))


def _is_given(fields: dict[str, Any], key: str) -> bool:
    _require(key in fields, key)
    return fields[key] is not None


def _numbers(fields: dict[str, Any], key: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        cells = np.array(_typed(fields, key, list, float, int, str), object)
        _require(all(type(cell) in (float, int) or cell in _SPELLINGS.values() for cell in cells.ravel()), key)
        _require(shape in (None, cells.shape), key)
        return cells.astype(float)
    except (ValueError, OverflowError):
        raise _Damage(key) from None


def _number(fields: dict[str, Any], key: str, least: float = -np.inf) -> float:
    value = float(_numbers(fields, key, ()))
    _require(not value < least, key)
    return value


def _vectors(fields: dict[str, Any], key: str, layout: Parameters, leading: tuple[int, ...] = ()) -> np.ndarray:
    """The inverse of `Parameters.named`."""
    named = _typed(fields, key, dict)
    parts = [_numbers(named, name, leading + layout.shapes[name]) for name in layout.places]
    return np.concatenate([part.reshape(*leading, -1) for part in parts], axis=-1)


def _description(model: dict[str, Any]) -> Description:
    inputs = _each(model, "inputs", list)
    _require(inputs and all(list(map(type, pair)) == [str, str] for pair in inputs), "inputs")
    return Description(
        _choice(model, "kind", ("formula", "function")),
        _typed(model, "text", str),
        _typed(model, "target", str),
        dict(inputs),
        _choice(model, "form", ("columns", "array", "mapping", "matrix")),
        tuple(_each(model, "width", int)),
    )


def _layout(model: dict[str, Any], params: dict[str, Any]) -> Parameters:
    names, fixed = tuple(_each(model, "parameters", str)), frozenset(_each(model, "fixed", str))
    _require(sorted(names) == sorted(params) and fixed < set(names), "params")
    shapes = tuple(_numbers(params, name).shape for name in names)
    _require(all(map(all, shapes)), "params")
    return Parameters(names, shapes, fixed)


def _path(path: dict[str, Any], layout: Parameters) -> np.ndarray:
    mse = _numbers(path, "mse")
    _require(mse.ndim == 1 and len(mse), "path")
    return np.column_stack([_vectors(path, "params", layout, mse.shape)[:, : layout.size], mse])


def _record(fields: dict[str, Any]) -> Record:
    model, search = _typed(fields, "model", dict), _typed(fields, "search", dict)
    layout, status = _layout(model, _typed(fields, "params", dict)), Status(_choice(fields, "status", list(Status)))
    factor = _numbers(fields, "factor")
    _require(factor.shape == (0,) or factor.shape[1:] == (layout.size,), "factor")
    undetermined = discounted = None
    if _is_given(fields, "undetermined"):
        undetermined = np.array(_each(fields, "undetermined", bool))
        _require(len(undetermined) == layout.size, "undetermined")
    if _is_given(fields, "discounted"):
        discounted = np.array(
            [_count({"discounted": row}, "discounted") for row in _each(fields, "discounted", int)], int
        )
    others = _each(fields, "minima", dict)[int(status == Status.CONVERGED) :]
    scalars: dict[str, Any] = {key: _number(fields, key, least=0) for key in _SCALARS}
    _require(scalars["typical_weight"], "typical_weight")
    return Record(
        description=_description(model),
        layout=layout,
        values=_vectors(fields, "params", layout),
        gradient=_vectors(fields, "gradient", layout)[: layout.size],
        factor=factor.reshape(-1, layout.size),
        undetermined=undetermined,
        n=_count(fields, "n"),
        dof=_count(fields, "dof"),
        **scalars,
        weighting=_choice(fields, "weighting", ("none", "sigma", "weights")),
        loss=_choice(fields, "loss", LOSSES),
        loss_scale=_number(fields, "loss_scale") if _is_given(fields, "loss_scale") else None,
        steps=_count(fields, "steps"),
        status=status,
        rule=_typed(fields, "rule", str),
        device=_typed(fields, "device", str),
        search=Search(
            _choice(search, "how", ("linear", "local", "search", "rescue")),
            *(_typed(search, key, int) for key in Search._fields[1:]),
        ),
        doubts=_each(fields, "warnings", str),
        others=[(_vectors(other, "params", layout), _number(other, "mse"), _count(other, "count")) for other in others],
        path=_path(_typed(fields, "path", dict), layout) if _is_given(fields, "path") else None,
        discounted=discounted,
    )
