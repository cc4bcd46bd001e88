"""The options that steer a descent: its starts and learning rates, and the memory that starts and a path will take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxgd.core.descend import OPTIMIZER_STEPS
from jaxgd.errors import InputError
from jaxgd.memory import require_memory
from jaxgd.messages import Message
from jaxgd.model.parameters import Parameters
from jaxgd.option_checks import positive_number, require_parameters
from jaxgd.option_types import LearningRate
from jaxgd.options.vectors import parameter_vector
from jaxgd.problem import Settings

_BYTES_PER_NUMBER = 8
# A rough count of the numbers that the solver keeps for one start: this many copies of its parameters and scalars.
_COPIES_PER_START = 8
# The scalars beside the parameters, such as the MSE, the status and the trust radius.
_SCALARS_PER_START = 8

_RECORD_LESS = Message(
    "Lower {option.max_steps} or {option.starts}, or leave out {option.record}.", code="record_less_remedy"
)


def starting_values(parameters: Parameters, init: Sequence[Mapping[str, Any]], curves: int | None) -> np.ndarray:
    """Return the (curves or 1, starts, p) starting values of the free parameters, with NaN where none was given."""
    vectors = [parameter_vector(parameters, start, "init", curves=curves)[..., : parameters.size] for start in init]
    stacked = vectors[0] if len(vectors) == 1 else np.stack(np.broadcast_arrays(*vectors), axis=-2)
    return stacked.reshape(-1, len(vectors), parameters.size)


def learning_rates(parameters: Parameters, learning_rate: LearningRate) -> np.ndarray:
    """Return the (p,) learning rates of the free parameters, from one rate for all or from a rate for each name."""
    if not isinstance(learning_rate, Mapping):
        return np.full(parameters.size, positive_number(learning_rate, "learning_rate"))
    require_parameters(learning_rate, "learning_rate", parameters.names)
    missing = [name for name in parameters.names if name not in learning_rate and name not in parameters.fixed]
    if missing:
        raise InputError(
            "{option.learning_rate} has no rate for {names:list}. Give one for each parameter, or one for all.",
            code="learning_rate_incomplete",
            names=missing,
        )
    rates = parameter_vector(parameters, learning_rate, "learning_rate")[: parameters.size]
    lowest = parameters.labels[rates.argmin()]
    positive_number(rates.min(), Message("The {option.learning_rate} of {name}", code="option_entry", name=lowest))
    return rates


def require_feasible(settings: Settings, curves_at_once: int) -> None:
    """Raise `InputError` if `starts` is less than `init` lists, or if the starts or their paths would fill memory."""
    _, listed_starts, size = settings.init.shape
    starts = settings.starts or listed_starts
    if starts < listed_starts:
        raise InputError(
            "{option.starts} is {starts}, but {option.init} lists {listed}. Raise {option.starts}, or leave it out.",
            code="too_few_starts",
            starts=starts,
            listed=listed_starts,
        )
    bytes_per_start = _BYTES_PER_NUMBER * _COPIES_PER_START * (size + _SCALARS_PER_START)
    require_memory(bytes_per_start * starts * curves_at_once, f"{starts:,} starts", "Use fewer.")

    may_record_a_long_path = settings.record and (settings.has_user_optimizer or settings.max_steps)
    if may_record_a_long_path:
        steps = OPTIMIZER_STEPS if settings.max_steps is None else settings.max_steps
        bytes_per_step = _BYTES_PER_NUMBER * (size + 1)  # the parameters and the MSE
        task = f"Recording {steps:,} steps" + (f" from {starts:,} starts" if starts > 1 else "")
        require_memory(bytes_per_step * steps * starts, task, _RECORD_LESS)
