"""Reads from a model's graph what each nonlinear parameter does, which says what size it must have to matter.

This is dimensional analysis. What is added to x must be about as large as x. What multiplies x inside an exponential
must change the argument by about one across the data. No model is known by name.

Follow a parameter up the graph. The last node that does not depend on the data is its *subexpression*, which is most
often the parameter itself or a multiple of it. The operations above that node decide the *role*. For s in
exp(−(x − m)²/(2s²)):

    s → s² → 2s²                   the chain, which ends at the subexpression 2s²
             2s² → (x − m)²/2s²    the path, along which the subexpression has the degree −1
                                   an exponential follows, so the role is a slope

The search draws a value for the subexpression, and `ParameterRole.parameter` inverts the chain to get the parameter.
Chains and paths are tuples of node indices. Values are NumPy arrays that broadcast together, with an entry for each
candidate.
"""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import numpy as np

from jaxgd.model.graph import Graph
from jaxgd.model.model import Model
from jaxgd.model.nodes import Node, compute
from jaxgd.model.operations import BY_PRIMITIVE, Trait, primitives_with
from jaxgd.search.tolerances import MAX_WAYS_UP, POLE_OPERATIONS

# Returns the value of the node with a given index, for each candidate.
NodeValue = Callable[[int], Any]
RoleKind = Literal["exponent", "shift", "wave", "slope", "base", "balance", "unit", "output", "free"]
Result = TypeVar("Result")

# A parameter that appears several times takes the earliest of its roles here, which tells the most about its size.
# A scaled shift is a value that is scaled or squared before it shifts the data, and so is no centre.
_PRIORITY = ("exponent", "shift", "wave", "slope", "scaled shift", "base", "balance", "unit", "output", "free")

_SUMS = primitives_with(Trait.SUM)
_THRESHOLDS = primitives_with(Trait.THRESHOLD)
_SINUSOIDS = primitives_with(Trait.SINUSOID)
_OSCILLATING = primitives_with(Trait.OSCILLATING)
_UNIT_SCALE = primitives_with(Trait.UNIT_SCALE)
_BRANCH_POINTS = primitives_with(Trait.BRANCH_POINT)
# These pass on one input at its own size, whatever the others are.
_PASSING = _SUMS | {"select_n"}


@dataclasses.dataclass
class ParameterRole:
    """What one parameter does in the model, and so how to draw a starting value for it.

    The kind says what the parameter's subexpression is, and how it is sized:

        exponent    a power of the data, of order one
        shift       added to the node `other` or compared with it, so it is that node's value in some row
        slope       a factor in an exponential or the like, whose argument changes by about one between two rows
        wave        the same in a sine, so that a periodogram can suggest it
        base        the base of a power with the data in its exponent, which is sized as a slope is
        balance     a factor that makes its term as large as the node `other`
        unit        a factor that makes its term about one
        output      a factor that makes its term as large as y
        free        nothing is known
    """

    index: int  # of the parameter, in the model's flat vector
    kind: RoleKind
    chain: tuple[int, ...] = ()  # from the parameter up to its subexpression
    path: tuple[int, ...] = ()  # from the subexpression up to the node whose size is set, which is its *term*
    other: int | None = None  # the node that it is sized against
    degree: float = 1.0  # the power to which the term raises the subexpression
    group: int = -1  # the parameter whose seed rows it shares, as a width shares its centre's. It may be itself
    pole: bool = False  # whether it is a shift that is then divided by, or whose root or logarithm is taken
    periodic: bool = False  # whether it is a shift inside a sine
    carrier: int | None = None  # the node of the data that a slope or a wave runs along

    @property
    def is_width_or_rate(self) -> bool:
        """Whether it is a width, a rate, a frequency or a power, which people write as positive."""
        if self.kind == "shift":
            return len(self.chain) > 1 and not self.periodic
        return self.kind not in ("output", "free")

    def term(self, graph: Graph, subexpression: Any, value_of: NodeValue) -> Any:
        """Return the top of the path for this value of the subexpression, leaving out whatever is added on the way.

        If the path ends in the exponent of a power, it is the logarithm of that power.
        """
        term = subexpression
        for below, above in itertools.pairwise(self.path):
            node = graph.nodes[above]
            if node.op in _PASSING:
                term = -term if node.op == "sub" and node.inputs[1] == below else term
            elif node.op == "pow":
                term = term * np.log(value_of(node.inputs[0]))
            else:
                term = compute(node, [term if source == below else value_of(source) for source in node.inputs])
        return term

    def parameter(self, graph: Graph, subexpression: Any, value_of: NodeValue) -> Any:
        """Return the value of the parameter that gives the subexpression this value, or NaN if none is known."""
        value = subexpression
        for below, above in reversed(list(itertools.pairwise(self.chain))):
            value = _invert(graph.nodes[above], below, value, value_of)
        return value


def once_per_model(analyse: Callable[[Model], Result]) -> Callable[[Model], Result]:
    """Decorate an analysis so that its result is kept as long as its model lives. It must not refer to the model."""
    results: weakref.WeakKeyDictionary[Graph, Result] = weakref.WeakKeyDictionary()

    @functools.wraps(analyse)
    def cached(model: Model) -> Result:
        if model.graph not in results:
            results[model.graph] = analyse(model)
        return results[model.graph]

    return cached


@once_per_model
def roles_of(model: Model) -> list[ParameterRole]:
    """Return the role of each free nonlinear parameter, each after those whose values it needs in order to be drawn."""
    graph = model.graph
    linear = frozenset(np.flatnonzero(model.linear).tolist())
    roles = {index: ParameterRole(index, "free") for index in range(model.size) if index not in linear}
    for leaf, node in enumerate(graph.nodes):
        if node.op == "parameter" and len(node.value) == 1 and node.value[0] in roles:
            (index,) = node.value
            ways = itertools.islice(_ways_up(graph, leaf), MAX_WAYS_UP)
            candidates = [_role_along(graph, index, way, linear) for way in ways]
            roles[index] = min([*candidates, roles[index]], key=_priority)
    return _in_drawing_order(graph, roles)


def modulation_parameters(graph: Graph) -> set[int]:
    """Return the parameters of each wave whose frequency depends on several, as a chirp's does.

    No periodogram shows such parameters.
    """
    parameters: set[int] = set()
    for node in graph.nodes:
        if node.op in _OSCILLATING and node.has_data and len(node.parameters) > 1:
            inside = graph.nodes_under(node.inputs[0])
            products = [part for part in inside if part.has_data and part.parameters and part.op not in (*_SUMS, "neg")]
            factors = [graph.nodes[source] for product in products for source in product.inputs]
            if len({factor.parameters for factor in factors if factor.parameters and not factor.has_data}) > 1:
                parameters |= node.parameters
    return parameters


def _ways_up(graph: Graph, start: int) -> Iterator[tuple[int, ...]]:
    """Yield each sequence of nodes that leads from `start` to the output, depth first."""
    pending: list[tuple[int, ...]] = [(start,)]
    while pending:
        way = pending.pop()
        if way[-1] == graph.output:
            yield way
        pending += [(*way, user) for user in reversed(graph.users[way[-1]])]


def _priority(role: ParameterRole) -> tuple[int, int]:
    """Return a key that is least for the role that tells the most, and among equal kinds for the shortest chain."""
    kind = "scaled shift" if role.kind == "shift" and role.is_width_or_rate else role.kind
    return _PRIORITY.index(kind), len(role.chain)


def _role_along(graph: Graph, index: int, way: tuple[int, ...], linear: frozenset[int]) -> ParameterRole:
    """Return the role of the parameter `index` on one way up to the output. `linear` holds the linear parameters."""
    meeting = next((step for step, node in enumerate(way) if graph.nodes[node].has_data), None)
    if meeting is None:
        return ParameterRole(index, "free")
    return _Ascent(graph, index, chain=way[:meeting], way=way[meeting - 1 :]).role(linear)


class _Ascent:
    """One way from a parameter's subexpression up to the output, and the rules that read a role from it.

    A *step* is a position on the way. Step 0 is the subexpression, and step 1 is where it meets the data.

    Attributes:
        degrees: the power of the subexpression at each step, as far up as there are only sums, products and powers.
        top: the last such step.
        outer: the node after it, such as an exponential, or None if the top is the output.
    """

    def __init__(self, graph: Graph, index: int, chain: tuple[int, ...], way: tuple[int, ...]) -> None:
        self.graph = graph
        self.way = way
        self.new_role = functools.partial(ParameterRole, index, chain=chain)
        self.meeting = graph.nodes[way[1]]
        self.degrees = self._degrees()
        self.top = len(self.degrees) - 1
        self.outer = graph.nodes[way[self.top + 1]] if self.top + 1 < len(way) else None

    def role(self, linear: frozenset[int]) -> ParameterRole:
        """Return the role, by the first rule that applies."""
        if self.meeting.op == "pow":
            kind: RoleKind = "base" if self.meeting.inputs[0] == self.way[0] else "exponent"
            return self.new_role(kind, path=self._up_to(1), other=self._beside(1))
        if self.meeting.op in _SUMS or self.meeting.op in _THRESHOLDS:
            return self._shift()
        for step in range(1, self.top + 1):
            if self._sum_sets_the_scale(step, linear):
                return self._balance(step - 1, degree=self.degrees[step])
        degree = self.degrees[self.top]
        if self.outer is None:
            return self.new_role("output", path=self.way, degree=degree)
        if self._is_in_exponent() or (self._outer_is(_UNIT_SCALE) and self.top > 0):
            return self._slope_or_wave()
        if self._outer_is(_THRESHOLDS) and self.graph.nodes[self._beside(self.top + 1)].value != 0:
            return self._balance(self.top, degree=degree)
        return self.new_role("unit", path=self._up_to(self.top), degree=degree)

    def _shift(self) -> ParameterRole:
        periodic = self._outer_is(_SINUSOIDS) and self.degrees[self.top] == 1
        path = self._up_to(self.top if periodic else 1)
        return self.new_role("shift", path=path, other=self._beside(1), pole=self._is_pole(), periodic=periodic)

    def _is_pole(self) -> bool:
        """Return whether the model is singular where a shift cancels the data."""
        is_rooted = self.degrees[min(2, self.top)] % 1 != 0  # by the operation just after the shift
        is_divided_by = min(self.degrees[: POLE_OPERATIONS + 1]) < 0
        is_at_branch_point = self._outer_is(_BRANCH_POINTS) and self._is_outer_input(0) and self.degrees[self.top] == 1
        return is_rooted or is_divided_by or is_at_branch_point

    def _balance(self, step: int, degree: float) -> ParameterRole:
        """Return the role that sizes the term at this step against the other input of the next step."""
        return self.new_role("balance", path=self._up_to(step), other=self._beside(step + 1), degree=degree)

    def _sum_sets_the_scale(self, step: int, linear: frozenset[int]) -> bool:
        """Return whether this step adds a term of known size, as the 1 in 1/(1 + b·x) says that b·x is about one."""
        if self.graph.nodes[self.way[step]].op not in _SUMS:
            return False
        other = self.graph.nodes[self._beside(step)]
        is_drawn_earlier = other.has_data and self._beside(step) < self.way[1] and other.parameters.isdisjoint(linear)
        has_known_size = not other.parameters or is_drawn_earlier
        keeps_its_degree = self.degrees[step] == self.degrees[self.top]
        # In exp(1 + b·x) it is the exponential that sets the scale.
        is_argument_of_curve = self._is_in_exponent() or (self._outer_is(_UNIT_SCALE) and keeps_its_degree)
        # If the sum is the output itself, and no linear parameter can scale it, then y sets the scale.
        is_compared_with_y = self.outer is None and keeps_its_degree and not linear
        return has_known_size and not is_argument_of_curve and not is_compared_with_y

    def _slope_or_wave(self) -> ParameterRole:
        # The d in sin(d·sin(x)) is a depth of modulation, and no frequency.
        scales_a_sinusoid = any(node.op in _SINUSOIDS and node.has_data for node in self.graph.nodes_under(self.way[1]))
        return self.new_role(
            "wave" if self._outer_is(_SINUSOIDS) and not scales_a_sinusoid else "slope",
            path=self._up_to(self.top + 1 if self._is_in_exponent() else self.top),
            degree=self.degrees[self.top],
            carrier=_carrier(self.graph, self.way[1]),
        )

    def _degrees(self) -> list[float]:
        degrees = [1.0, 1.0] if self.meeting.op in _THRESHOLDS else [1.0]
        for below, above in itertools.pairwise(self.way[len(degrees) - 1 :]):
            degree = _degree_in(self.graph.nodes[above], below)
            if not degree:
                break
            degrees.append(degrees[-1] * degree)
        return degrees

    def _up_to(self, step: int) -> tuple[int, ...]:
        return self.way[: step + 1]

    def _beside(self, step: int) -> int:
        """Return the input of the node at this step that is not on the way, or the one that is if it has no other."""
        below = self.way[step - 1]
        return next((source for source in self.graph.nodes[self.way[step]].inputs if source != below), below)

    def _outer_is(self, primitives: frozenset[str]) -> bool:
        return self.outer is not None and self.outer.op in primitives

    def _is_outer_input(self, position: int) -> bool:
        return self.outer is not None and self.outer.inputs[position] == self.way[self.top]

    def _is_in_exponent(self) -> bool:
        return self.outer is not None and self.outer.op == "pow" and self._is_outer_input(1)


def _degree_in(node: Node, source: int) -> float | None:
    """Return the power to which a node raises its input `source`, or None unless it is a sum, a product or a power."""
    if node.op in _SUMS:
        return 1
    if node.op == "mul":
        return node.inputs.count(source)
    if node.op == "div":
        return 1 if node.inputs[0] == source else -1
    if node.op == "select_n":
        return None if node.inputs[0] == source else 1  # the first input is the condition
    return _exponent_of(node)


def _exponent_of(node: Node) -> float | None:
    """Return the exponent of a node that is a fixed power of its one input, or else None."""
    if node.op == "integer_pow":
        return node.value
    return BY_PRIMITIVE[node.op].degree if node.op in BY_PRIMITIVE else None


def _carrier(graph: Graph, index: int) -> int:
    """Return the largest part of a node that depends on the data alone."""
    while any(node.op == "parameter" for node in graph.nodes_under(index)):
        index = next(source for source in graph.nodes[index].inputs if graph.nodes[source].has_data)
    return index


def _invert(node: Node, unknown: int, result: Any, value_of: NodeValue) -> Any:
    """Return the value of the input `unknown` at which a node gives `result`, or NaN if that cannot be told."""
    if node.inputs == (unknown, unknown):
        return np.sqrt(result) if node.op == "mul" else result / 2
    if len(node.inputs) == 2:
        is_left = node.inputs[0] == unknown
        return _invert_binary(node.op, result, value_of(node.inputs[1 if is_left else 0]), is_left)
    if node.op in ("neg", "abs"):
        return -result if node.op == "neg" else result
    if exponent := _exponent_of(node):
        is_odd = exponent % 2 == 1
        return np.sign(result) * np.abs(result) ** (1 / exponent) if is_odd else result ** (1 / exponent)
    inverse = BY_PRIMITIVE[node.op].inverse if node.op in BY_PRIMITIVE else None
    return inverse(result) if inverse else result * np.nan


def _invert_binary(op: str, result: Any, other: Any, is_left: bool) -> Any:
    """Return the left or the right operand, given the result and the `other` operand."""
    if op == "add":
        return result - other
    if op == "sub":
        return result + other if is_left else other - result
    if op == "mul":
        return result / other
    if op == "div":
        return result * other if is_left else other / result
    if op == "pow":
        return result ** (1 / other) if is_left else np.log(result) / np.log(other)
    return result  # a maximum or the like, which may pass the unknown through


def _in_drawing_order(graph: Graph, roles: dict[int, ParameterRole]) -> list[ParameterRole]:
    """Return the roles with each after those that it needs, by a depth-first search, and set their groups.

    Otherwise exponents come first, and the rest in the order in which they meet the data.
    """
    ordered: dict[int, ParameterRole] = {}
    visited: set[int] = set()

    def visit(role: ParameterRole) -> None:
        visited.add(role.index)
        needed = [roles[index] for index in _parameters_needed_by(graph, role) if index in roles]
        for other in needed:
            if other.index not in visited:
                visit(other)
        role.group = _group_of(role, drawn_before=[other for other in needed if other.index in ordered])
        ordered[role.index] = role

    for role in sorted(roles.values(), key=lambda role: (role.kind != "exponent", role.path[1:2])):
        if role.index not in visited:
            visit(role)
    return list(ordered.values())


def _parameters_needed_by(graph: Graph, role: ParameterRole) -> list[int]:
    """Return the other parameters whose values are read when this one is drawn."""
    nodes_read = [] if role.other is None else [role.other]
    path = () if role.kind == "shift" else role.path
    for below, above in (*itertools.pairwise(role.chain), *itertools.pairwise(path)):
        node = graph.nodes[above]
        is_left_out_of_term = node.op in _PASSING and node.has_data
        if not is_left_out_of_term:
            nodes_read += [source for source in node.inputs if source != below]
    return sorted({parameter for index in nodes_read for parameter in graph.nodes[index].parameters} - {role.index})


def _group_of(role: ParameterRole, drawn_before: list[ParameterRole]) -> int:
    """Return the group of a role, given those that it needs.

    The b in exp(k·x + b) joins its slope, and a width joins its centre. Any other role begins a group of its own.
    """
    slopes = [other for other in drawn_before if other.kind in ("slope", "wave")]
    centres = [other for other in drawn_before if other.kind == "shift"]
    if role.kind in ("shift", "balance") and slopes:
        return slopes[-1].group
    if role.kind != "shift" and centres:
        return centres[-1].group
    return role.index
