"""Replaces each frequency by its lowest alias.

On evenly spaced rows, a wave of f cycles per row has the same values as one of k ± f cycles, for any whole k and with a
suitable phase. The search lands on any of these aliases, and the user almost always means the lowest.
"""

import functools

import numpy as np

from jaxgd.search.roles import ParameterRole, roles_of
from jaxgd.search.subsample import Subsample
from jaxgd.search.tolerances import ALIAS_TOLERANCE

# The highest frequency that has no lower alias, in cycles per row.
NYQUIST = 0.5
# The most aliases that are tried, where bounds rule out the lowest. They reach up to 32 cycles per row.
MOST_ALIASES = 63


def lowest_aliases(subsample: Subsample, curves: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Return a copy of the (curves, descents, p) `params` with each frequency at the lowest alias within its bounds.

    The phases are left as they are, so parameters that have changed must be fitted again.
    """
    params = params.copy()
    for role in roles_of(subsample.problem.model):
        if role.kind == "wave" and role.carrier in subsample.features:
            params[..., role.index] = _lowest_alias(subsample, curves, params, role)
    return params


@np.errstate(all="ignore")
def _lowest_alias(subsample: Subsample, curves: np.ndarray, params: np.ndarray, role: ParameterRole) -> np.ndarray:
    """Return the (curves, descents) new values of the one frequency that has this `role`."""
    assert role.carrier is not None
    problem = subsample.problem
    graph = subsample.graph
    all_params = [*np.moveaxis(params, -1, 0), *problem.fixed]
    node_at = functools.partial(subsample.node_at_rows, params=all_params, curves=curves)
    last_rows = subsample.last_row[curves, None]
    in_first_row = functools.partial(node_at, rows=np.zeros_like(last_rows))
    in_last_row = functools.partial(node_at, rows=last_rows)

    spacing = subsample.spacing(role.carrier, curves)
    subexpression = in_first_row(role.chain[-1])
    radians = role.term(graph, subexpression, in_last_row) - role.term(graph, subexpression, in_first_row)
    span = in_last_row(role.carrier) - in_first_row(role.carrier)
    cycles = np.abs(radians / span) * spacing.step[:, None] / (2 * np.pi)  # per row
    folded = np.abs(cycles - np.rint(cycles))

    values = params[..., role.index]
    is_pending = spacing.is_even[:, None] & (cycles > NYQUIST)
    for number in range(1, MOST_ALIASES + 1):
        if not is_pending.any():
            break
        # In rising order, the aliases are f, 1 − f, 1 + f, 2 − f and so on, where f is the folded frequency.
        alias = number // 2 + (folded if number % 2 else -folded)
        aliased = role.parameter(graph, subexpression * (alias / cycles) ** (1 / role.degree), in_first_row)
        is_pending = is_pending & (alias < cycles * (1 - ALIAS_TOLERANCE))
        is_taken = is_pending & (aliased >= problem.low[role.index]) & (aliased <= problem.high[role.index])
        values = np.where(is_taken, aliased, values)
        is_pending = is_pending & ~is_taken
    return values
