"""`Options`: the options of one call, and the steps that turn them into a `Problem` and its `Settings`.

Most options can be checked only against the model, so the work is done in stages as more becomes known:

1. `declared` names the parameters before the data is read, so that no column takes their place.
2. `shapes` and `model` build the model, with its fixed and tied parameters.
3. `problem` adds the data, the bounds, the likelihood and the device.
4. `settings` adds the starts, the step rule and the limits.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.arrays import Data
from jaxgd.data.source import ModelMaker, Source
from jaxgd.errors import InputError
from jaxgd.likelihood import LIKELIHOODS, Likelihood
from jaxgd.model.model import Model, tied
from jaxgd.model.parameters import Parameters, Shape
from jaxgd.option_checks import by_name, positive_number, require_parameters, whole_number
from jaxgd.option_types import Bounds, Fixed, Init, LearningRate, Shared, Start
from jaxgd.options.bounds import bound_vectors, require_inside
from jaxgd.options.descent import learning_rates, require_feasible, starting_values
from jaxgd.options.ties import ordered_ties, shared_keys, shared_parameters
from jaxgd.options.vectors import parameter_shapes, parameter_vector
from jaxgd.problem import Problem, Progress, Settings
from jaxgd.search.budgets import CURVES_SEARCHED_AT_ONCE

# The largest `max_steps`. The loop counts its steps in a signed integer of 32 bits.
MAX_STEP_LIMIT = 2 * 10**9

_NO_VALUES = np.zeros(0)


@dataclasses.dataclass(kw_only=True, slots=True)
class Options:
    """The options that do not hold data. Build it with `Options.of`. The docstring of `fit` describes each field."""

    init: list[Start]  # at least one start, which may be empty
    bounds: Bounds
    fixed: Fixed
    shared: tuple[str, ...]  # names and patterns
    likelihood: Likelihood
    loss_scale: float | None = None
    starts: int | None = None
    learning_rate: LearningRate | None = None
    optimizer: Any = None  # of optax
    gtol: float | None = None
    max_steps: int | None = None
    record: bool = False
    seed: int = 0
    device: Any = None
    relative_sigma: bool = False  # whether sigma gives only the relative sizes of the noise, as it may in `curve_fit`

    @classmethod
    def of(
        cls,
        *,
        init: Init | None = None,
        bounds: Bounds | None = None,
        fixed: Fixed | None = None,
        shared: Shared | None = None,
        loss: Any = "squared",  # a `LossName`, which is checked here
        **other_fields: Any,
    ) -> Self:
        """Return the options as users pass them, with those that go by name in one standard form."""
        starts = _listed_starts(init)
        if not isinstance(loss, str) or loss not in LIKELIHOODS:
            raise InputError(
                "{option.loss} must be one of {choices:list}, not {value}.",
                code="unknown_loss",
                choices=[repr(name) for name in LIKELIHOODS],
                value=repr(loss),
            )
        return cls(
            init=starts,
            bounds=by_name(bounds, "bounds", example="(0, None)"),
            fixed=by_name(fixed, "fixed", example="1.0"),
            shared=shared_keys(shared),
            likelihood=LIKELIHOODS[loss],
            **other_fields,
        )

    @property
    def declared(self) -> frozenset[str]:
        """The names that the options mention. They are parameters even if the table has columns of those names."""
        return frozenset().union(self.bounds, self.fixed, self.shared, *self.init)

    def shared_names(self, parameters: Parameters) -> tuple[str, ...]:
        """Return the free parameters that have one value for all the curves, in the model's order."""
        return shared_parameters(self.shared, parameters)

    def shapes(self, parameters: tuple[str, ...], curves: int | None = None) -> tuple[Shape, ...]:
        """Return the shape of each of the `parameters`. A value in `init` may have a first axis for the `curves`."""
        require_parameters(self.fixed, "fixed", parameters)
        for start in self.init:
            require_parameters(start, "init", parameters)
        if len(self.fixed) == len(parameters):
            raise InputError(
                "Every parameter is fixed, so there is nothing to fit. Leave at least one out of {option.fixed}.",
                code="all_parameters_fixed",
            )
        return parameter_shapes(parameters, self.init, self.fixed, curves)

    def model(self, maker: ModelMaker, shapes: tuple[Shape, ...], rows: int, widths: tuple[Shape, ...]) -> Model:
        """Return the model with its fixed and tied parameters. `widths` has the shape of one row of each input."""
        model = maker(shapes, frozenset(self.fixed), rows, widths)
        ties = ordered_ties(self.fixed, model.parameters.names) if self.fixed else ()
        return tied(model, ties) if ties else model

    def problem(self, source: Source, model: Model, data: Data, points: int, distributed: bool) -> Problem:
        """Return the problem of fitting `model` to `data`, once the options are known to suit them both.

        `points` is the size of the whole task, by which a device is chosen. `distributed` says that other processes
        hold more rows of the one curve.
        """
        self.likelihood.validate_options(data, self.loss_scale)
        loss_scale = None if self.loss_scale is None else positive_number(self.loss_scale, "loss_scale")
        if data.sigma_x or distributed:
            _require_separable_rows(model, data, distributed)
        fixed = self._fixed_values(model.parameters) if self.fixed else _NO_VALUES
        low, high = self._free_bounds(model.parameters, source, fixed)
        has_absolute_sigma = source.weighting == "sigma" and not self.relative_sigma
        return Problem(
            model=model,
            data=data,
            fixed=fixed,
            low=low,
            high=high,
            devices=devices.choose(self.device, points),
            likelihood=self.likelihood,
            loss_scale=loss_scale,
            absolute=has_absolute_sigma or self.likelihood.fixes_noise,
            distributed=distributed,
            input_names=tuple(source.description.inputs),
            flattened=source.flattening is not None,
        )

    def _fixed_values(self, parameters: Parameters) -> np.ndarray:
        """Return the fixed part of the vector of parameters. A tied one has a zero, which the model does not read."""
        values = {**self.fixed, **dict.fromkeys(dict(parameters.ties), 0.0)}
        return parameter_vector(parameters, values, "fixed")[parameters.size :]

    def _has_bounds(self, source: Source) -> bool:
        """Return whether the user gave any bound, or the formula has a natural one."""
        return bool(self.bounds or (source.binding and source.binding.natural_bounds))

    def _free_bounds(self, parameters: Parameters, source: Source, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (p,) lower and upper bounds of the free parameters, once the `fixed` ones are within theirs."""
        if not self._has_bounds(source):
            return parameters.unbounded
        natural = source.binding.natural_bounds if source.binding else {}
        low, high = bound_vectors(parameters, self.bounds, natural)
        free = slice(parameters.size)
        require_inside(parameters, np.concatenate([low[free], fixed]), low, high, role="fixed value")
        return low[free], high[free]

    def settings(
        self, source: Source, problem: Problem, tolerance: float, progress: Progress | None, curves: int | None = None
    ) -> Settings:
        """Return how to look for the minimum. A value in `init` may have an entry for each of the `curves`."""
        parameters = problem.model.parameters
        init = starting_values(parameters, self.init, curves)
        if self._has_bounds(source):
            require_inside(parameters, init, problem.low, problem.high, role="start")
        if self.learning_rate is not None and self.optimizer is not None:
            raise InputError(
                "Give {option.learning_rate} or {option.optimizer}, not both. An optimizer carries its own rate.",
                code="learning_rate_and_optimizer",
            )
        settings = Settings(
            init=init,
            tolerance=tolerance,
            starts=None if self.starts is None else whole_number(self.starts, "starts", 1),
            rates=None if self.learning_rate is None else learning_rates(parameters, self.learning_rate),
            optimizer=self.optimizer,
            gtol=None if self.gtol is None else positive_number(self.gtol, "gtol", allow_zero=True),
            max_steps=None if self.max_steps is None else whole_number(self.max_steps, "max_steps", 0, MAX_STEP_LIMIT),
            record=bool(self.record),
            seed=whole_number(self.seed, "seed", 0),
            progress=progress,
        )
        if settings.record or (settings.starts or 1) > 1 or len(self.init) > 1:
            require_feasible(settings, min(problem.curve_count, CURVES_SEARCHED_AT_ONCE))
        return settings


def _listed_starts(init: Init | None) -> list[Start]:
    """Return `init` as a list of at least one start."""
    if isinstance(init, list | tuple) and all(isinstance(start, Mapping) for start in init):
        return [by_name(start, "init", example="1.0") for start in init] or [{}]
    return [by_name(init, "init", example="1.0")]


def _require_separable_rows(model: Model, data: Data, distributed: bool) -> None:
    """Raise `InputError` if errors in x, or rows that are split among processes, meet a model that mixes rows."""
    if data.sigma_x and not model.row_wise:
        raise InputError(
            "{option.sigma_x} needs a model that JAX can trace and that takes each row by itself, and this is none.",
            code="sigma_x_with_mixed_rows",
        )
    if distributed and (data.correlated or not model.row_wise):
        raise InputError(
            "The function mixes rows, so its rows cannot be split among processes. Fit it in one.",
            code="distributed_with_mixed_rows",
        )
