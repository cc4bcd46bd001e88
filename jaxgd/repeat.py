"""A loop of small fits plans each as it planned the first, and planning costs more than the descent. This skips it.

Only a plain answer comes from here: whatever needs a second look is left to the pipeline, which begins again.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.arrays import Data
from jaxgd.data.prepare import is_tame, weight_from
from jaxgd.data.source import Given
from jaxgd.inference.diagnostics import Verdict
from jaxgd.inference.estimate import Estimate, Findings, How, Method, estimate
from jaxgd.inference.fitted import Part, Subject
from jaxgd.inference.function_checks import gives_the_same
from jaxgd.model.function import Function
from jaxgd.options import PLAIN, Options
from jaxgd.search.conventions import may_have_strayed
from jaxgd.solve.descent import first_stage
from jaxgd.solve.problem import POLISHED, Problem
from jaxgd.solve.solution import Solution

# Beyond this many rows the planning no longer shows. And the most plans that are kept.
MOST_ROWS, MOST_PLANS = 20_000, 32


class Plan(NamedTuple):
    method: Method
    subject: Subject
    free: tuple[str, ...]
    descend: Callable[[Problem, np.ndarray], Solution]


_plans: dict[Hashable, Plan] = {}


def key_of(model: Any, given: Given, options: Options) -> Hashable:
    """All that a plan depends on, for a fit of bare arrays from one start. None for any other."""
    x, y, sigma = given[:3]
    for array in (x, y) if sigma is None else (x, y, sigma):
        if type(array) is not np.ndarray or array.dtype != float or array.ndim != 1 or len(array) != len(x):
            return None
    bare = given.weights is given.sigma_x is given.where is given.by is None
    if not bare or given.many or len(options.init) > 1 or len(x) > MOST_ROWS:
        return None
    held = tuple(options.bounds.items()), tuple(options.fixed.items())
    key = model, len(x), sigma is None, tuple(options.init[0]), held, options.loss.name, options[4:]
    try:
        hash(key)
    except TypeError:
        return None
    return key


def remember(key: Hashable, options: Options, found: Estimate, subject: Subject) -> None:
    """Keep the plan of a fit that was one descent by the default rule."""
    problem, parameters = subject.parts[0].problem, found.method.parameters
    unusual = found.method.warnings or problem.model.numerical or problem.is_split or found.method.description.shape
    if unusual or any(parameters.shapes) or not problem.loss.quadratic:
        return
    settings = options.settings(problem, POLISHED, None)
    if settings.as_asked or not settings.has_one_start:
        return
    free = tuple(name for name in parameters.places if name not in parameters.fixed)
    if len(_plans) >= MOST_PLANS:
        _plans.clear()
    _plans[key] = Plan(found.method, subject, free, first_stage(problem))


def repeated(key: Hashable, given: Given, options: Options) -> tuple[Estimate, Subject] | None:
    if (plan := _plans.get(key)) is None:
        return None
    old, maker, init = plan.subject.parts[0].problem, plan.subject.model, options.init[0]
    if not all(type(value) in PLAIN and math.isfinite(value) for value in init.values()):
        return None
    start = np.array([init[name] for name in plan.free], float)
    if old.low is not old.model.parameters.unbounded[0] and not ((start >= old.low) & (start <= old.high)).all():
        return None
    data = Data((given.data[None].copy(),), given.y[None].copy(), None if given.sigma is None else given.sigma[None])
    if not is_tame(data) or devices.choose(options.device, len(given.y)) is not old.devices:
        return None
    data = data if data.weight is None else data._replace(weight=weight_from("sigma", data.weight))
    problem = Problem(old.model, data, old.fixed, old.low, old.high, old.devices, old.loss, None, old.absolute)
    if isinstance(maker, Function):  # which may close over something that has changed
        now = options.model(maker, old.model.parameters.shapes, len(given.y), ((),))
        if now.key != old.model.key:
            del _plans[key]
            return None
        problem = dataclasses.replace(problem, model=now)

    ends, linear = plan.descend(problem, start), old.has_one_minimum
    if not ends.is_plain or (not linear and may_have_strayed(problem.model, start, ends.params[0])):
        return None
    with np.errstate(all="ignore"):
        findings = Findings.local(ends, Verdict.sound(ends), How.LINEAR if linear else How.LOCAL, 0)
        found, parts = estimate(plan.method, problem, findings), [Part(plan.subject.parts[0].numbers, problem, False)]
        if isinstance(maker, Function) and not gives_the_same(maker, found, parts):
            return None
    return found, Subject(maker, parts)
