"""Where each nonlinear parameter first meets the data, which says what size it must have to matter.

This is dimensional analysis on the model's graph. What is added to x must be about as large as x. What multiplies x
inside an exponential must change its argument by about one across the data. No model is known by name.
"""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from jaxgd.model.graph import Graph, Node, compute
from jaxgd.model.model import Model

NodeValue = Callable[[int], Any]  # of a node, for each candidate
Result = TypeVar("Result")

_SUMS = ("add", "sub")
_THRESHOLDS = ("lt", "le", "gt", "ge", "max", "min")
_DEGREES = {"neg": 1, "abs": 1, "square": 2, "sqrt": 1 / 2, "rsqrt": -1 / 2, "cbrt": 1 / 3}
_WAVES = ("sin", "cos")
_CURVES: tuple[str, ...] = (
    *_WAVES,
    "tan",
    "exp",
    "exp2",
    "expm1",
    "tanh",
    "sinh",
    "cosh",
    "logistic",
    "erf",
    "erfc",
    "atan",
    "asinh",
)
_CURVES += ("j0", "j1", "erfcx", "bessel_i0e", "faddeeva_real")
# A parameter that appears in several places is drawn for the most telling one.
_PRIORITY = ("exponent", "shift", "wave", "slope", "base", "balance", "unit", "output", "free")
_MOST_PATHS = 64  # from a parameter to the output, which can be exponentially many


@dataclasses.dataclass
class ParameterRole:
    """How to draw one parameter. Its *handle* is the last node above it that does not depend on the data.

    Kinds, by what the handle is set to:
        exponent: a power of the data, of order one.
        shift: the value of the `other` node, to which it is added or compared, at some row.
        slope, wave: a factor, so that the argument of an exponential or a sine changes by about one between two rows.
        base: the same, for the base of a power with the data in its exponent.
        balance, unit, output: a factor, so that its term is as large as the `other` node, as one, or as y.
        free: anything.
    """

    index: int
    kind: str
    chain: tuple[int, ...] = ()  # from the parameter up to its handle
    path: tuple[int, ...] = ()  # from the handle up to the node whose size is set
    other: int | None = None
    degree: float = 1.0  # the power of the handle at the top of the path
    group: int = -1  # the parameter whose rows it shares, as a width shares its centre's
    pole: bool = False  # a shift that is divided by, or whose root or logarithm is taken
    periodic: bool = False  # a shift inside a sine
    carrier: int | None = None  # the data that a wave runs along

    @property
    def is_scale(self) -> bool:
        """Whether it is a width, a rate, a frequency or a power, which people write as positive."""
        return (
            len(self.chain) > 1 and not self.periodic if self.kind == "shift" else self.kind not in ("output", "free")
        )

    def term(self, graph: Graph, handle: Any, value: NodeValue) -> Any:
        """The top of the path, for this value of the handle and leaving out whatever is added on the way."""
        for below, above in itertools.pairwise(self.path):
            node = graph.nodes[above]
            if node.op in (*_SUMS, "select_n"):
                handle = -handle if node.op == "sub" and node.inputs[1] == below else handle
            elif node.op == "pow":
                handle = handle * np.log(value(node.inputs[0]))
            else:
                handle = compute(node, [handle if source == below else value(source) for source in node.inputs])
        return handle

    def parameter(self, graph: Graph, handle: Any, value: NodeValue) -> Any:
        """The parameter that gives the handle this value, or NaN."""
        for below, above in reversed(list(itertools.pairwise(self.chain))):
            handle = _invert(graph.nodes[above], below, handle, value)
        return handle


def _invert(node: Node, unknown: int, result: Any, value: NodeValue) -> Any:
    if node.inputs == (unknown, unknown):
        return np.sqrt(result) if node.op == "mul" else result / 2
    if len(node.inputs) == 2:
        first = node.inputs[0] == unknown
        other = value(node.inputs[first])
        inverses = {
            "add": lambda: result - other,
            "sub": lambda: result + other if first else other - result,
            "mul": lambda: result / other,
            "div": lambda: result * other if first else other / result,
            "pow": lambda: result ** (1 / other) if first else np.log(result) / np.log(other),
        }
        return inverses.get(node.op, lambda: result)()
    if node.op in ("neg", "abs"):
        return -result if node.op == "neg" else result
    if power := node.value if node.op == "integer_pow" else _DEGREES.get(node.op):
        return np.sign(result) * np.abs(result) ** (1 / power) if power % 2 == 1 else result ** (1 / power)
    inverse = {"exp": np.log, "log": np.exp, "exp2": np.log2, "log1p": np.expm1, "expm1": np.log1p, "tan": np.arctan}
    return inverse[node.op](result) if node.op in inverse else result * np.nan


def _degree(graph: Graph, below: int, above: int) -> float | None:
    """The power to which `above` raises `below`, if it is a product."""
    node = graph.nodes[above]
    if node.op == "mul":
        return node.inputs.count(below)
    if node.op == "div":
        return 1 if node.inputs[0] == below else -1
    if node.op == "select_n":
        return None if node.inputs[0] == below else 1
    return node.value if node.op == "integer_pow" else _DEGREES.get(node.op)


def _paths(graph: Graph, start: int) -> Iterator[tuple[int, ...]]:
    """Ways from a node up to the output."""
    pending: list[tuple[int, ...]] = [(start,)]
    while pending:
        path = pending.pop()
        if path[-1] == graph.output:
            yield path
        pending += [(*path, user) for user in reversed(graph.users[path[-1]])]


def _site_on(graph: Graph, place: int, way: tuple[int, ...], linear: frozenset[int]) -> ParameterRole:
    nodes = graph.nodes
    split = next((at for at, index in enumerate(way) if nodes[index].has_data), None)
    if split is None:
        return ParameterRole(place, "free")
    chain, way = way[:split], way[split - 1 :]
    site = functools.partial(ParameterRole, place, chain=chain)
    meeting = nodes[way[1]]

    def beside(at: int) -> int:
        return next((source for source in nodes[way[at]].inputs if source != way[at - 1]), way[at - 1])

    if meeting.op == "pow":
        return site("base" if meeting.inputs[0] == way[0] else "exponent", path=way[:2], other=beside(1))

    # How far products and sums reach, and the power of the handle at each node on the way.
    degrees = [1.0, 1.0] if meeting.op in _THRESHOLDS else [1.0]
    for below, above in itertools.pairwise(way[len(degrees) - 1 :]):
        degree = 1 if nodes[above].op in _SUMS else _degree(graph, below, above)
        if not degree:
            break
        degrees.append(degrees[-1] * degree)
    top = len(degrees) - 1
    then = nodes[way[top + 1]] if top + 1 < len(way) else None

    if meeting.op in (*_SUMS, *_THRESHOLDS):
        rooted = then is not None and then.op in ("log", "pow", "log1p") and then.inputs[0] == way[top]
        pole = degrees[min(2, top)] % 1 != 0 or min(degrees[:4]) < 0 or (rooted and degrees[top] == 1)
        periodic = then is not None and then.op in _WAVES and degrees[top] == 1
        return site(
            "shift", path=way[: top + 1] if periodic else way[:2], other=beside(1), pole=pole, periodic=periodic
        )

    in_exponent = then is not None and then.op == "pow" and then.inputs[1] == way[top]
    for at in range(1, top + 1):  # a sum that is then raised to a power, as 1 + b*x in 1/(1 + b*x), has its own scale
        other = nodes[beside(at)]
        settled = not other.parameters or (other.has_data and beside(at) < way[1] and not other.parameters & linear)
        inside_curve = in_exponent or (then is not None and then.op in _CURVES and degrees[at] == degrees[top])
        if (
            nodes[way[at]].op in _SUMS
            and settled
            and not inside_curve
            and (then or degrees[at] != degrees[top] or linear)
        ):
            return site("balance", path=way[:at], other=beside(at), degree=degrees[at])
    if then is None:
        return site("output", path=way, degree=degrees[top])
    if in_exponent or (then.op in _CURVES and top > 0):
        is_depth = any(nodes[below].op in _WAVES and nodes[below].has_data for below in graph.ancestry(way[1]))
        kind = "wave" if then.op in _WAVES and not is_depth else "slope"
        return site(kind, path=way[: top + 1 + in_exponent], degree=degrees[top], carrier=_carrier(graph, way[1]))
    if then.op in _THRESHOLDS and nodes[beside(top + 1)].value != 0:
        return site("balance", path=way[: top + 1], other=beside(top + 1), degree=degrees[top])
    return site("unit", path=way[: top + 1], degree=degrees[top])


def _carrier(graph: Graph, index: int) -> int:
    """The largest part of a node that depends on the data alone."""
    while any(graph.nodes[below].op == "parameter" for below in graph.ancestry(index)):
        index = next(source for source in graph.nodes[index].inputs if graph.nodes[source].has_data)
    return index


def modulation_parameters(graph: Graph) -> set[int]:
    """The parameters of each wave whose frequency takes more than one, so that no periodogram shows them."""
    found: set[int] = set()
    for node in graph.nodes:
        if node.op in (*_WAVES, "j0", "j1") and node.has_data and len(node.parameters) > 1:
            inside = [graph.nodes[index] for index in graph.ancestry(node.inputs[0])]
            products = [part for part in inside if part.has_data and part.parameters and part.op not in (*_SUMS, "neg")]
            factors = [graph.nodes[index] for part in products for index in part.inputs]
            if len({part.parameters for part in factors if part.parameters and not part.has_data}) > 1:
                found |= node.parameters
    return found


def _rank(site: ParameterRole) -> tuple[float, int]:
    """A value that is scaled or squared before it shifts the data is no centre, and its use as a slope tells more."""
    is_centre = site.kind != "shift" or not site.is_scale
    return _PRIORITY.index(site.kind) if is_centre else _PRIORITY.index("slope") + 0.5, len(site.chain)


def _needs(graph: Graph, site: ParameterRole) -> list[int]:
    """The other parameters whose values the draw of this one reads."""
    beside = [] if site.other is None else [site.other]
    for below, above in [
        *itertools.pairwise(site.chain),
        *itertools.pairwise(site.path if site.kind != "shift" else ()),
    ]:
        if graph.nodes[above].op not in (*_SUMS, "select_n") or not graph.nodes[above].has_data:
            beside += [source for source in graph.nodes[above].inputs if source != below]
    return sorted(set().union(*(graph.nodes[index].parameters for index in beside)) - {site.index})


def once_per_model(analyse: Callable[[Model], Result]) -> Callable[[Model], Result]:
    """Keep an analysis for as long as its model lives. The result must not refer to the model."""
    results: weakref.WeakKeyDictionary[Graph, Result] = weakref.WeakKeyDictionary()

    @functools.wraps(analyse)
    def cached(model: Model) -> Result:
        if model.graph not in results:
            results[model.graph] = analyse(model)
        return results[model.graph]

    return cached


@once_per_model
def roles_of(model: Model) -> list[ParameterRole]:
    """A site for each nonlinear parameter, each after those that it needs."""
    graph, linear = model.graph, frozenset(np.flatnonzero(model.linear).tolist())
    sites = {place: ParameterRole(place, "free") for place in range(model.size) if place not in linear}
    for index, node in enumerate(graph.nodes):
        if node.op == "parameter" and len(node.value) == 1 and (place := node.value[0]) in sites:
            found = [_site_on(graph, place, way, linear) for way in itertools.islice(_paths(graph, index), _MOST_PATHS)]
            sites[place] = min([*found, sites[place]], key=_rank)

    ordered: dict[int, ParameterRole] = {}
    visited: set[int] = set()

    def visit(site: ParameterRole) -> None:
        visited.add(site.index)
        needs = [sites[place] for place in _needs(graph, site) if place in sites]
        for need in needs:
            if need.index not in visited:
                visit(need)
        centres = [need for need in needs if need.kind == "shift" and need.index in ordered]
        slopes = [need for need in needs if need.kind in ("slope", "wave") and need.index in ordered]
        leaders = slopes if site.kind in ("shift", "balance") and slopes else centres if site.kind != "shift" else []
        site.group = leaders[-1].group if leaders else site.index
        ordered[site.index] = site

    for site in sorted(sites.values(), key=lambda site: (site.kind != "exponent", site.path[1:2])):
        if site.index not in visited:
            visit(site)
    return list(ordered.values())
