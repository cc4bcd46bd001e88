"""On evenly spaced rows many frequencies give the same values. The lowest one that the bounds allow is the answer."""

import functools

import numpy as np

from jaxgd.search.scales import sites_of
from jaxgd.search.summary import Survey

# How many aliases to try, where bounds rule out the lowest.
ALIASES = 64


def lowest_aliases(survey: Survey, which: np.ndarray, params: np.ndarray) -> np.ndarray:
    """(curves, candidates, parameters) with each frequency replaced by its lowest alias. Phases need fitting again."""
    problem, graph = survey.problem, survey.graph
    params = params.copy()
    for site in sites_of(problem.model):
        if site.kind != "wave" or site.carrier not in survey.features:
            continue
        step, even = (part[which, None] for part in survey.spacing(site.carrier))
        last = survey.extent[which, None] - 1
        vector = [*np.moveaxis(params, -1, 0), *problem.fixed]
        first_row, last_row = (
            functools.partial(
                graph.value,
                params=vector,
                features=survey.features,
                at=functools.partial(survey.at, which=which, rows=row),
            )
            for row in (0 * last, last)
        )
        with np.errstate(all="ignore"):
            handle = first_row(site.chain[-1])
            turn = site.term(graph, handle, last_row) - site.term(graph, handle, first_row)
            cycles = np.abs(turn / (last_row(site.carrier) - first_row(site.carrier))) * step / (2 * np.pi)  # per step
            open_ = even & (cycles > 0.5)
            for order in range(1, ALIASES):
                if not open_.any():
                    break
                alias = order // 2 + np.abs(cycles - np.rint(cycles)) * (-1) ** (order + 1)
                value = site.parameter(graph, handle * (alias / cycles) ** (1 / site.degree), first_row)
                open_ = open_ & (alias < cycles * (1 - 1e-9))
                allowed = open_ & (value >= problem.low[site.place]) & (value <= problem.high[site.place])
                params[..., site.place] = np.where(allowed, value, params[..., site.place])
                open_ = open_ & ~allowed
    return params
