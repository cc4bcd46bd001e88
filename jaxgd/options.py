"""Checks the options that `fit` and `fit_many` share, and turns them into a problem and its settings."""

import fnmatch
import graphlib
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.core.descend import OPTIMIZER_STEPS
from jaxgd.data.arrays import Data
from jaxgd.data.source import ModelMaker, Source
from jaxgd.data.tables import as_numbers
from jaxgd.errors import InputError, require_memory
from jaxgd.likelihood import LIKELIHOODS, Likelihood
from jaxgd.messages import listed
from jaxgd.model.formula import CONSTANTS, parse
from jaxgd.model.model import Model, tied
from jaxgd.model.parameters import Parameters, Shape
from jaxgd.names import suggestion
from jaxgd.problem import Problem, Progress, Settings
from jaxgd.search.search import AT_ONCE

PLAIN = (float, int, np.float64)
_NOTHING = np.zeros(0)
MOST_STEPS = 2 * 10**9  # the loop counts them in 32 bits


class Options(NamedTuple):
    init: list[Mapping[str, Any]]
    bounds: Mapping[str, Any]
    fixed: Mapping[str, Any]
    likelihood: Likelihood
    loss_scale: Any = None
    starts: Any = None
    learning_rate: Any = None
    optimizer: Any = None
    gtol: Any = None
    max_steps: Any = None
    record: Any = False
    seed: Any = 0
    device: Any = None
    shared: Any = None
    relative_sigma: bool = False  # as in `curve_fit`: it gives the shape of the noise, and not its size

    @classmethod
    def of(
        cls, *, init: Any = None, bounds: Any = None, fixed: Any = None, loss: Any = "squared", **others: Any
    ) -> "Options":
        several = isinstance(init, list | tuple) and all(isinstance(start, Mapping) for start in init)
        starts = [_mapping(start, "init", "1.0") for start in (init or [None] if several else [init])]
        if not isinstance(loss, str) or loss not in LIKELIHOODS:
            raise InputError(f"loss must be one of {listed(map(repr, LIKELIHOODS))}, not {loss!r}.")
        return cls(
            starts,
            _mapping(bounds, "bounds", "(0, None)"),
            _mapping(fixed, "fixed", "1.0"),
            LIKELIHOODS[loss],
            **others,
        )

    @property
    def declared(self) -> frozenset[str]:
        """The names that are parameters whatever the columns are."""
        return frozenset().union(self.bounds, self.fixed, self._shared, *self.init)

    @property
    def _shared(self) -> list[str]:
        if self.shared is None or isinstance(self.shared, str):
            return [] if self.shared is None else [self.shared]
        if not (isinstance(self.shared, Collection) and all(isinstance(name, str) for name in self.shared)):
            raise InputError(f'shared takes names, as in shared=["tau"], or "*" for all. It is {self.shared!r}.')
        return list(self.shared)

    def shared_names(self, parameters: Parameters) -> tuple[str, ...]:
        """A fixed parameter is the same for all the curves as it is."""
        names = {name for key in self._shared for name in _matching(key, "shared", parameters.names)}
        for name, formula in parameters.ties:
            if name in names and (
                apart := sorted(set(parse(formula).names) - names - set(CONSTANTS) - _held(parameters))
            ):
                raise InputError(
                    f"{name} is tied to {listed(apart)}, so it has one value only if that has. Share both."
                )
        return tuple(name for name in parameters.names if name in names - parameters.fixed) if names else ()

    def shapes(self, parameters: tuple[str, ...], curves: int | None = None) -> tuple[Shape, ...]:
        """Each parameter's shape, which is that of its value in init or fixed, less an axis for the `curves`."""
        _require_known(self.fixed, "fixed", parameters)
        for start in self.init:
            _require_known(start, "init", parameters)
        if len(self.fixed) == len(parameters):
            raise InputError("Every parameter is fixed, so there is nothing to fit. Leave at least one out of fixed.")
        shapes: dict[str, Shape] = {}
        for given in (*self.init, self.fixed):
            for name, value in given.items():
                if type(value) not in PLAIN and not (given is self.fixed and isinstance(value, str)):
                    shape = as_numbers(value, f'the value of "{name}"').shape
                    shapes.setdefault(name, shape[1:] if shape[:1] == (curves,) and given is not self.fixed else shape)
                    if 0 in shape:
                        raise InputError(f'The value of "{name}" is an empty array.')
        return tuple([shapes.get(name, ()) for name in parameters])

    def model(self, maker: ModelMaker, shapes: tuple[Shape, ...], rows: int, widths: tuple[Shape, ...]) -> Model:
        model = maker(shapes, frozenset(self.fixed), rows, widths)
        ties = self.fixed and _ties(self.fixed, model.parameters.names)
        return tied(model, tuple(ties)) if ties else model

    def problem(self, source: Source, model: Model, data: Data, points: int, distributed: bool) -> Problem:
        """`points` is the size of the whole work, by which a device is chosen."""
        layout, loss = model.parameters, self.likelihood
        loss.validate_options(data, self.loss_scale)
        scale = None if self.loss_scale is None else _positive(self.loss_scale, "loss_scale")
        _require_compatible(model, data)
        if distributed and not (model.row_wise and not data.correlated):
            raise InputError("The function mixes rows, so its rows cannot be split among processes. Fit it in one.")
        fixed, (low, high) = _NOTHING, layout.unbounded
        if self.fixed:
            fixed = _vector(layout, {**self.fixed, **dict.fromkeys(dict(layout.ties), 0.0)}, "fixed")[layout.size :]
        if self.bounds or (source.binding and source.binding.natural_bounds):
            low, high = self._box(layout, source)
            self._require_inside(layout, np.concatenate([low[: layout.size], fixed]), low, high, "fixed value")
            low, high = low[: layout.size], high[: layout.size]
        absolute = (source.weighting == "sigma" and not self.relative_sigma) or loss.fixes_noise
        place = devices.choose(self.device, points)
        about: dict[str, Any] = {"input_names": tuple(source.description.inputs), "flattened": bool(source.flattening)}
        return Problem(model, data, fixed, low, high, place, loss, scale, absolute, distributed, **about)

    def _box(self, layout: Parameters, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """A pattern stands for each name that it matches, unless that name has bounds of its own."""
        natural = source.binding.natural_bounds if source.binding else {}
        pairs: dict[str, Sequence[float | None]] = {
            name: pair for name, pair in natural.items() if name not in layout.fixed
        }
        for key, pair in sorted(self.bounds.items(), key=lambda item: item[0] in layout.names):
            if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
                raise InputError(f'The bounds of "{key}" must be a pair (low, high), with None for an open side.')
            if key in dict(layout.ties):
                raise InputError(f"{key} is tied to other parameters, so it has no bounds of its own. Bound those.")
            names = _matching(key, "bounds", layout.names)
            for name in (name for name in names if name == key or name not in layout.fixed):
                usual = natural.get(name, (None, None))
                pairs[name] = [usual[side] if own is None else own for side, own in enumerate(pair)]
        lows, highs = ({name: pair[side] for name, pair in pairs.items() if pair[side] is not None} for side in (0, 1))
        low, high = _vector(layout, lows, "bounds", -np.inf), _vector(layout, highs, "bounds", np.inf)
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

    def settings(
        self, problem: Problem, tolerance: float, progress: Progress | None, curves: int | None = None
    ) -> Settings:
        """With `curves`, a value in init may have an entry for each of that many."""
        layout = problem.model.parameters
        vectors = [_vector(layout, start, "init", curves=curves)[..., : layout.size] for start in self.init]
        init = vectors[0] if len(vectors) == 1 else np.stack(np.broadcast_arrays(*vectors), axis=-2)
        init = init.reshape(-1, len(vectors), layout.size)
        if problem.low is not layout.unbounded[0]:
            self._require_inside(layout, init, problem.low, problem.high, "start")
        if self.learning_rate is not None and self.optimizer is not None:
            raise InputError("Give learning_rate or optimizer, not both. An optimizer carries its own rate.")
        settings = Settings(
            init,
            tolerance,
            None if self.starts is None else _whole(self.starts, "starts", 1),
            None if self.learning_rate is None else self._rates(layout),
            self.optimizer,
            None if self.gtol is None else _positive(self.gtol, "gtol", or_zero=True),
            None if self.max_steps is None else _whole(self.max_steps, "max_steps", 0, MOST_STEPS),
            bool(self.record),
            _whole(self.seed, "seed", 0),
            progress,
        )
        if settings.record or (settings.starts or 1) > 1 or len(vectors) > 1:
            _require_room(settings, min(problem.curve_count, AT_ONCE))
        return settings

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


def _held(parameters: Parameters) -> frozenset[str]:
    """Those that are fixed at a number."""
    return parameters.fixed.difference(dict(parameters.ties))


def _matching(key: Any, what: str, names: tuple[str, ...]) -> list[str]:
    """The name itself, or those that it matches as a pattern."""
    found = [key] if key in names else [name for name in names if fnmatch.fnmatchcase(name, str(key))]
    _require_known(found or [key], what, names)
    return found


def _require_room(settings: Settings, curves: int) -> None:
    (_, listed_starts, size), starts = settings.init.shape, settings.starts or settings.init.shape[1]
    if starts < listed_starts:
        raise InputError(f"starts is {starts}, but init lists {listed_starts}. Raise starts, or leave it out.")
    require_memory(64 * starts * (size + 8) * curves, f"{starts:,} starts", "Use fewer.")
    if settings.record and (settings.has_user_optimizer or settings.max_steps):
        steps = OPTIMIZER_STEPS if settings.max_steps is None else settings.max_steps
        what = f"Recording {steps:,} steps" + (f" from {starts:,} starts" if starts > 1 else "")
        require_memory(8 * starts * steps * (size + 1), what, "Lower max_steps or starts, or leave out record.")


def _require_compatible(model: Model, data: Data) -> None:
    if data.sigma_x and not model.row_wise:
        raise InputError(
            "sigma_x needs a model that JAX can trace and that takes each row by itself, and this is none."
        )


def _ties(fixed: Mapping[str, Any], parameters: tuple[str, ...]) -> list[tuple[str, str]]:
    """The formulas in `fixed`, each after those that it needs."""
    formulas = {name: parse(text) for name, text in fixed.items() if isinstance(text, str)}
    for name, formula in formulas.items():
        _require_known([each for each in formula.names if each not in CONSTANTS], f'fixed["{name}"]', parameters)
        if formula.target:
            raise InputError(f'fixed["{name}"] is the right side alone, as in fixed={{"s2": "2*s1"}}.')
    try:
        order = list(graphlib.TopologicalSorter({name: each.names for name, each in formulas.items()}).static_order())
    except graphlib.CycleError as error:
        raise InputError(f"fixed ties {listed(error.args[1][1:])} in a circle. Leave one of them free.") from None
    return [(name, formulas[name].text) for name in order if name in formulas]


def _mapping(given: Any, what: str, example: str) -> Mapping[str, Any]:
    if given is None or type(given) is dict:
        return given or {}
    if not hasattr(given, "keys"):
        raise InputError(f'{what} goes by name, as in {what}={{"a": {example}}}. It is {given!r}.')
    return dict(given)


def _require_known(given: Any, what: str, parameters: tuple[str, ...]) -> None:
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
    values = [given.get(name, default) for name in layout.indices]
    if layout.total == len(values) and all(type(value) in PLAIN and math.isfinite(value) for value in given.values()):
        return np.array(values, float)
    parts = []
    for (name, places), value in zip(layout.indices.items(), values, strict=True):
        array, shape = as_numbers(value, f'{what} for "{name}"'), layout.shape_of[name]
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
