"""The names of single parameters, such as ``tau``, ``w[3]`` or ``hidden.b[0]``, and the choice of those to draw."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxgd.core.objective import Params
from jaxgd.errors import InputError
from jaxgd.names import suggestion


def named_entries(params: Params, leading_axes: int = 0) -> dict[str, np.ndarray]:
    """Return each number of a pytree by its name, in the order in which JAX flattens them.

    The first `leading_axes` axes of each leaf run over points, as in a path or under `vmap`, and are kept.
    """
    entries = {}
    for key_path, leaf in jax.tree.flatten_with_path(params)[0]:
        leaf_name = jax.tree_util.keystr(key_path, simple=True, separator=".")
        leaf_name = f"params[{leaf_name}]" if leaf_name.isdecimal() else leaf_name or "params"
        values = np.asarray(leaf)
        for index in np.ndindex(values.shape[leading_axes:]):
            subscript = str(list(index)) if index else ""
            entries[leaf_name + subscript] = values[(..., *index)]
    return entries


def coordinates(params: Params, names: Sequence[str], leading_axes: int = 1) -> np.ndarray:
    """Return the (points, names) values of some parameters, from a pytree whose `leading_axes` run over points."""
    entries = named_entries(params, leading_axes)
    if missing := [name for name in names if name not in entries]:
        raise InputError(
            "A path or start has the parameters {present:list}, and not {missing:list}.",
            code="path_lacks_parameters",
            present=list(entries),
            missing=missing,
        )
    return np.column_stack([entries[name].ravel() for name in names]).astype(float)


def choose_parameters(
    labels: Sequence[str], names: Sequence[str], count: int, preference: Sequence[int] | None = None
) -> list[int]:
    """Return the indices of `count` parameters: those that the user named, and then others.

    Args:
        labels: the names of all the free parameters.
        names: those that the user asked for. Spaces in them are ignored.
        count: how many the picture needs.
        preference: all the indices, in the order in which to make up the number. By default it is that of `labels`.
    """
    named = _indices_of(labels, names)
    if len(set(named)) < len(named) or len(named) > count:
        raise InputError(
            "Name at most {count} of the parameters, each once, not {names:list}.",
            code="too_many_parameters_to_draw",
            count=count,
            names=list(names),
        )
    if len(labels) < count:
        raise InputError(
            "This picture needs two free parameters, and there is only {name}. Use plot.section.",
            code="too_few_parameters_to_draw",
            name=labels[0],
        )
    others = [index for index in preference or range(len(labels)) if index not in named]
    return named + sorted(others[: count - len(named)])


def _indices_of(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index of each name among the `labels`, or raise `InputError` for one that is not there."""
    index_by_label = {label.replace(" ", ""): index for index, label in enumerate(labels)}
    indices = []
    for name in names:
        if not isinstance(name, str):
            raise InputError(
                "A parameter is named by a string, not by a {type}. Pass axes as {option.ax}=.",
                code="parameter_name_not_text",
                type=type(name).__name__,
            )
        index = index_by_label.get(name.replace(" ", ""))
        if index is None:
            raise InputError(
                '"{name}" is not among the free parameters, {parameters:list}.{suggestion}',
                code="unknown_parameter_to_draw",
                name=name,
                parameters=list(labels),
                suggestion=suggestion(name, labels),
            )
        indices.append(index)
    return indices
