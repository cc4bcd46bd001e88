"""Checks the options that `fit` and `fit_many` share, and turns them into a problem and a plan."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.errors import InputError, listed, require_memory, suggestion
from jaxgd.io.tables import as_numbers
from jaxgd.model.model import Model, Parameters, Shape
from jaxgd.solve.loss import LOSSES
from jaxgd.solve.problem import Plan, Problem
from jaxgd.solve.study import step_limit

_PLAIN = (float, int, np.float64)


@dataclasses.dataclass
class Options:
    init: Any
    starts: Any
    learning_rate: Any
    optimizer: Any
    gtol: Any
    max_steps: Any
    bounds: Any
    fixed: Any
    loss: Any
    loss_scale: Any
    record: Any
    seed: Any
    device: Any

    def __post_init__(self) -> None:
        several = isinstance(self.init, list | tuple) and all(isinstance(start, Mapping) for start in self.init)
        self.init = [_mapping(start, "init", "1.0") for start in (self.init or [None] if several else [self.init])]
        self.bounds, self.fixed = _mapping(self.bounds, "bounds", "(0, None)"), _mapping(self.fixed, "fixed", "1.0")
        self.declared = frozenset().union(self.bounds, self.fixed, *self.init)

    def shapes(self, parameters: tuple[str, ...], curves: int | None = None) -> tuple[Shape, ...]:
        """Each parameter's shape, which is that of its value in init or fixed, less an axis for the `curves`."""
        if not self.declared.issubset(parameters):
            for what, given in [
                ("bounds", self.bounds),
                ("fixed", self.fixed),
                *(("init", start) for start in self.init),
            ]:
                _require_known(given, what, parameters)
        if len(self.fixed) == len(parameters):
            raise InputError("Every parameter is fixed, so there is nothing to fit. Leave at least one out of fixed.")
        shapes: dict[str, Shape] = {}
        for given in (*self.init, self.fixed):
            for name, value in given.items():
                if type(value) not in _PLAIN:
                    shape = as_numbers(value, f'the value of "{name}"').shape
                    shapes.setdefault(name, shape[1:] if shape[:1] == (curves,) and given is not self.fixed else shape)
                    if 0 in shape:
                        raise InputError(f'The value of "{name}" is an empty array.')
        return tuple([shapes.get(name, ()) for name in parameters])

    def problem(self, model: Model, absolute: bool) -> Problem:
        layout = model.parameters
        if self.loss not in LOSSES:
            raise InputError(f"loss must be one of {listed(map(repr, LOSSES))}, not {self.loss!r}.")
        if self.loss_scale is not None and self.loss == "squared":
            raise InputError('loss_scale applies only to a robust loss. Add loss="huber", "soft_l1" or "cauchy".')
        scale = None if self.loss_scale is None else _positive(self.loss_scale, "loss_scale")
        fixed, low, high = layout.no_fixed, layout.no_low, layout.no_high
        if self.fixed:
            fixed = _vector(layout, self.fixed, "fixed")[layout.size :]
        if self.bounds:
            low, high = self._box(layout)
            self._require_inside(layout, np.concatenate([low[: layout.size], fixed]), low, high, "fixed value")
        bounded = bool(self.bounds) and bool(
            np.isfinite(low[: layout.size]).any() or np.isfinite(high[: layout.size]).any()
        )
        return Problem(
            model, fixed, low[: layout.size], high[: layout.size], bounded, absolute, self.loss, scale, self.device
        )

    def _box(self, layout: Parameters) -> tuple[np.ndarray, np.ndarray]:
        for name, pair in self.bounds.items():
            if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                raise InputError(f'The bounds of "{name}" must be a pair (low, high), with None for an open side.')
        low, high = (
            _vector(
                layout,
                {name: pair[side] for name, pair in self.bounds.items() if pair[side] is not None},
                "bounds",
                open_,
            )
            for side, open_ in enumerate((-np.inf, np.inf))
        )
        if len(wrong := np.flatnonzero(low >= high)):
            name, at = layout.labels[wrong[0]], wrong[0]
            remedy = f"To hold it still, use fixed={{{name!r}: {low[at]:g}}}." if low[at] == high[at] else "Swap them."
            raise InputError(
                f"The lower bound of {name} ({low[at]:g}) is not below its upper bound ({high[at]:g}). {remedy}"
            )
        return low, high

    @staticmethod
    def _require_inside(layout: Parameters, values: np.ndarray, low: np.ndarray, high: np.ndarray, what: str) -> None:
        if (outside := (values < low) | (values > high)).any():
            index = np.unravel_index(np.argmax(outside), outside.shape)
            at = index[-1]
            raise InputError(
                f"The {what} {layout.labels[at]} = {values[index]:g} is outside its bounds "
                f"({low[at]:g}, {high[at]:g}). Move it inside, or widen them."
            )

    def plan(self, problem: Problem, curves: int | None = None) -> Plan:
        """With `curves`, init has a leading axis: of that length if any value differs from curve to curve."""
        layout = problem.model.parameters
        vectors = [_vector(layout, start, "init", curves=curves)[..., : layout.size] for start in self.init]
        init = vectors[0][..., None, :] if len(vectors) == 1 else np.stack(np.broadcast_arrays(*vectors), axis=-2)
        if problem.bounded:
            self._require_inside(layout, init, problem.low, problem.high, "start")
        plan = Plan(
            init if curves is None or init.ndim == 3 else init[None], optimizer=self.optimizer, record=bool(self.record)
        )
        if self.starts is not None:
            plan.starts = _whole(self.starts, "starts", 1)
            if plan.starts < len(vectors):
                raise InputError(
                    f"starts is {plan.starts}, but init lists {len(vectors)}. Raise starts, or leave it out."
                )
            if plan.starts > 1:
                size = 64 * plan.starts * (layout.size + 8) * min(curves or 1, 2048)
                require_memory(size, f"{plan.starts:,} starts", "Use fewer.")
        if self.learning_rate is not None:
            if self.optimizer is not None:
                raise InputError("Give learning_rate or optimizer, not both. An optimizer carries its own rate.")
            plan.rates = self._rates(layout)
        plan.gtol = None if self.gtol is None else _positive(self.gtol, "gtol", or_zero=True)
        plan.max_steps = None if self.max_steps is None else _whole(self.max_steps, "max_steps", 0, 2 * 10**9)
        plan.seed = _whole(self.seed, "seed", 0)
        if plan.record and (plan.studies_a_method or plan.max_steps):
            starts, steps = plan.starts or len(vectors), step_limit(plan)
            what = f"Recording {steps:,} steps" + (f" from {starts:,} starts" if starts > 1 else "")
            require_memory(
                8 * starts * steps * (layout.size + 1), what, "Lower max_steps or starts, or leave out record."
            )
        return plan

    def _rates(self, layout: Parameters) -> np.ndarray:
        if not isinstance(self.learning_rate, Mapping):
            return np.full(layout.size, _positive(self.learning_rate, "learning_rate"))
        _require_known(self.learning_rate, "learning_rate", layout.names)
        if missing := [name for name in layout.names if name not in self.learning_rate and name not in layout.fixed]:
            raise InputError(
                f"learning_rate has no rate for {listed(missing)}. Give one for each parameter, or one for all."
            )
        rates = _vector(layout, self.learning_rate, "learning_rate")[: layout.size]
        _positive(rates.min(), f"The learning_rate of {layout.labels[rates.argmin()]}")
        return rates


def _mapping(given: Any, what: str, example: str) -> Mapping[str, Any]:
    if given is None or type(given) is dict:
        return given or {}
    if not hasattr(given, "keys"):
        raise InputError(f'{what} goes by name, as in {what}={{"a": {example}}}. It is {given!r}.')
    return dict(given)


def _require_known(given: Mapping[Any, Any], what: str, parameters: tuple[str, ...]) -> None:
    for name in given:
        if name not in parameters:
            raise InputError(
                f'{what} names "{name}", which is not a parameter. The parameters are {listed(parameters)}.'
                + suggestion(str(name), parameters)
            )


def _vector(
    layout: Parameters, given: Mapping[str, Any], what: str, default: float = math.nan, curves: int | None = None
) -> np.ndarray:
    """All parameters in the layout's order. With `curves`, a value may have a leading axis, and then so has this."""
    values = [given.get(name, default) for name in layout.places]
    if layout.total == len(values) and all(type(value) in _PLAIN and math.isfinite(value) for value in given.values()):
        return np.array(values, float)
    parts = []
    for (name, places), value in zip(layout.places.items(), values, strict=True):
        array, shape = as_numbers(value, f'{what} for "{name}"'), layout.shapes[name]
        if name in given and (np.isnan(array).any() if what == "bounds" else not np.isfinite(array).all()):
            raise InputError(
                f'{what} for "{name}" must be {"a number" if what == "bounds" else "finite"}, not {value!r}.'
            )
        if array.shape not in ((), shape, (curves, *shape)):
            raise InputError(f'{what} for "{name}" has shape {array.shape}, but the parameter has shape {shape}.')
        parts.append(array.reshape(-1, len(places)) if array.ndim else np.full((1, len(places)), array))
    vector = np.concatenate([np.broadcast_to(part, (max(map(len, parts)), part.shape[1])) for part in parts], axis=1)
    return vector[0] if len(vector) == 1 else vector


def _positive(value: Any, what: str, or_zero: bool = False) -> float:
    number = isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and hasattr(value, "dtype"))
    if not (number and math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        hint = " For a schedule, use optimizer=optax.sgd(schedule)." if callable(value) else ""
        raise InputError(
            f"{what} must be a {'number from zero up' if or_zero else 'positive number'}, not {value}.{hint}"
        )
    return float(value)


def _whole(value: Any, what: str, least: int, most: float = math.inf) -> int:
    number: Any = value
    if (type(value) is int or (isinstance(value, numbers.Real) and number % 1 == 0)) and least <= number <= most:
        return int(number)
    raise InputError(
        f"{what} must be a whole number from {least} {'up' if most == math.inf else f'to {most:,}'}, not {value!r}."
    )
