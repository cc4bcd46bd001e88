"""Checks a gradient derived by hand against the one that autodiff derives from the MSE."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxgd.core.descend import as_floats
from jaxgd.core.objective import Inputs, Model, Params, mse
from jaxgd.errors import InputError
from jaxgd.messages import listed

# One point can hide a mistake: a missing factor of a is invisible at a = 1, and everything vanishes at the minimum.
CHECKED_POINTS = 6
# Points to try, since the model may not be finite at some, and how far they lie from the given one, relative to it.
ATTEMPTS, SPREAD = 4 * CHECKED_POINTS, 0.5
# The gradients must agree to half their digits, within this factor, so that another order of summing passes.
AGREEMENT_FACTOR = 4


@dataclasses.dataclass(frozen=True)
class GradientCheck:
    """The verdict of `check_gradient`. It is true if the gradients agree, and it prints as its `message`.

    Attributes:
        ok: whether the two gradients agree at every point that was tried.
        message: the verdict in words. It names a likely cause, such as a wrong sign or a missing factor.
        wrong: the names of the parameters whose derivatives differ.
    """

    ok: bool
    message: str
    wrong: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        """Return `ok`."""
        return self.ok

    def __str__(self) -> str:
        """Return `message`."""
        return self.message


def check_gradient(
    hand: Callable[[Params, Inputs, Any], Params], model: Model, params: Params, x: Inputs, y: Any
) -> GradientCheck:
    """Compare a gradient derived by hand with ``jax.grad`` of the MSE, at `params` and at several points around it.

    Args:
        hand: a function ``hand(params, x, y)`` that returns the gradient in the shape of `params`, or as a tuple in
            their order. It may use NumPy.
        model, params, x, y: as for `mse`.

    Returns:
        A `GradientCheck`, which is true if they agree. Otherwise its `message` says how they differ.

    Raises:
        InputError: if `hand` returns another shape, or the MSE has no finite gradient near `params`.

    Examples:
        >>> import jaxgd, numpy as np
        >>> def line(params, x):
        ...     return params["a"] * x + params["b"]
        >>> def hand(params, x, y):
        ...     residuals = line(params, x) - y
        ...     return {"a": 2 * np.mean(residuals * x), "b": -2 * np.mean(residuals)}
        >>> x = np.arange(6.0)
        >>> print(jaxgd.check_gradient(hand, line, {"a": 0.0, "b": 0.0}, x, 2 * x + 1))
        The derivative for b has the wrong sign, so a step against it would climb.
    """
    order = list(params) if isinstance(params, dict) else None
    params, x, y = as_floats(params, x, y)
    paths, structure = jax.tree.flatten_with_path(params)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") or "the parameter" for path, _ in paths]
    centre, unravel = ravel_pytree(params)
    random = np.random.default_rng(0)

    by_hand: list[Any] = []
    by_autodiff: list[Any] = []
    for attempt in range(ATTEMPTS):
        shift = random.uniform(-SPREAD, SPREAD, centre.shape) * np.where(centre == 0, 1, centre) * (attempt > 0)
        point = unravel((centre + shift).astype(centre.dtype))
        exact = jax.tree.leaves(jax.grad(mse, argnums=1)(model, point, x, y))
        if len(by_hand) < CHECKED_POINTS and all(np.isfinite(leaf).all() for leaf in exact):
            by_autodiff.append(exact)
            given = hand({name: point[name] for name in order} if order else point, x, y)
            by_hand.append(_leaves_like(given, exact, structure, order))
        if len(by_hand) == CHECKED_POINTS:
            break
    if not by_hand:
        raise InputError(
            "The MSE has no finite gradient at or around these parameters. Check it at other values.",
            code="no_finite_gradient",
        )

    # Relative to each entry's largest size over the points, since a gradient near a minimum is all cancellation.
    tolerance = AGREEMENT_FACTOR * float(np.finfo(centre.dtype).eps) ** 0.5
    faults = {}
    for index, name in enumerate(names):
        theirs = np.array([leaves[index] for leaves in by_hand], complex)
        ours = np.array([leaves[index] for leaves in by_autodiff], float)
        if np.any(theirs.imag):
            faults[name] = "is complex. For a complex residual r it is 2·mean(Re(conj(r)·dr/dw))"
        elif not _agree(theirs.real, ours, tolerance):
            faults[name] = _fault(theirs.real, ours, tolerance, len(np.ravel(y)))
    if not faults:
        return GradientCheck(True, f"The hand gradient matches autodiff at {len(by_hand)} points.")
    sentences = [
        f"The derivative for {listed(name for name in faults if faults[name] == fault)} {fault}."
        for fault in dict.fromkeys(faults.values())
    ]
    return GradientCheck(False, " ".join(sentences), tuple(faults))


def _leaves_like(given: Any, exact: list[Any], structure: Any, order: list[Any] | None) -> list[np.ndarray]:
    if order and not isinstance(given, dict) and np.iterable(given) and len(list(given)) == len(order):
        given = dict(zip(order, given, strict=True))
    leaves = [given] if structure.num_nodes == 1 else jax.tree.leaves(given)
    if len(leaves) == 1 < len(exact) and np.ndim(leaves[0]) == 1:
        leaves = list(leaves[0])
    same_keys = not isinstance(given, dict) or jax.tree.structure(given) == structure
    if not same_keys or [np.size(leaf) for leaf in leaves] != [leaf.size for leaf in exact]:
        raise InputError(
            "The hand gradient must have one entry for each parameter, shaped as {structure}.",
            code="hand_gradient_shape",
            structure=str(structure),
        )
    return [np.reshape(leaf, like.shape) for leaf, like in zip(leaves, exact, strict=True)]


def _agree(theirs: np.ndarray, ours: np.ndarray, tolerance: float) -> bool:
    return bool(np.all(np.abs(theirs - ours) <= tolerance * np.abs(ours).max(axis=0)))


def _fault(theirs: np.ndarray, ours: np.ndarray, tolerance: float, rows: int) -> str:
    with np.errstate(all="ignore"):
        factor = np.sum(theirs * ours) / np.sum(ours * ours)
        if factor == 0 or not np.isfinite(factor) or not _agree(theirs / factor, ours, tolerance):
            worst = np.argmax(np.nan_to_num(np.abs(theirs - ours), nan=np.inf))
            return f"is wrong: {theirs.flat[worst]:.6g} by hand where autodiff gives {ours.flat[worst]:.6g}"
    if abs(factor + 1) < tolerance:
        return "has the wrong sign, so a step against it would climb"
    causes = {
        rows / 2: f"as when the 2/m in front of the sum is dropped (m = {rows})",
        rows: f"as when a sum over the {rows} rows stands for their mean",
        0.5: "as when the cost is half the MSE",
    }
    cause = next((f", {why}" for size, why in causes.items() if abs(abs(factor) / size - 1) < tolerance), "")
    sign = " and has the wrong sign" if factor < 0 else ""
    return f"is off by a constant factor of {abs(factor):.6g}{sign}{cause}"
