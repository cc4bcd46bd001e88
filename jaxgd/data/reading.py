"""The first stage of taking in data: from the user's arguments (`Given`) to numeric arrays (`Source`).

`formula_data` or `function_data` finds the model's inputs and y, and `noise` adds sigma, the weights and sigma_x.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgd.data.formula_data import read_for_formula
from jaxgd.data.function_data import read_for_function
from jaxgd.data.given import Given
from jaxgd.data.noise import with_noise
from jaxgd.data.source import Source, Validator
from jaxgd.data.tables import require_same_order
from jaxgd.model.formula import parse


def read_source(
    model: str | Callable[..., Any], given: Given, declared: frozenset[str], validate_y: Validator | None = None
) -> Source:
    """Return the arrays that `model` is to be fitted to, in the shapes in which they were given.

    Args:
        model: a formula or a Python function.
        given: the arguments that hold data or name its columns.
        declared: the names that are parameters even if the table has columns of those names.
        validate_y: the likelihood's test of the observations, which is applied when the rows are screened.
    """
    has_only_x_and_y = given.sigma is given.weights is given.sigma_x is given.where is given.by is None
    has_only_arrays = has_only_x_and_y and type(given.data) is type(given.y) is np.ndarray
    if not has_only_arrays:  # a pandas object may be among them
        require_same_order(
            x=given.data,
            y=given.y,
            sigma=given.sigma,
            weights=given.weights,
            sigma_x=given.sigma_x,
            where=given.where,
            by=given.by,
        )
    if isinstance(model, str):
        source = read_for_formula(parse(model), given, declared)
    else:
        source = read_for_function(model, given, declared)
    if validate_y is not None:
        source = source._replace(validate_y=validate_y)
    return source if has_only_x_and_y else with_noise(source, given)
