"""A model as a graph of operations: which parameters enter linearly, and its values in NumPy at any inner node.

Formulas and functions both arrive here as a jaxpr, so the search knows no model by name.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgd.backend.tracing import options_of
from jaxgd.model.evaluation import walk
from jaxgd.model.special import PRIMITIVES


def _special(name: str) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(value)

    return apply


_SAME_NAME = "add abs sign square sqrt cbrt exp exp2 expm1 log log1p sin cos tan sinh cosh tanh floor ceil pow"
_SAME_NAME += " asin acos atan atan2 asinh acosh atanh"
_RENAMED = "sub:subtract mul:multiply div:divide neg:negative rem:fmod max:maximum min:minimum and:logical_and"
_RENAMED += " or:logical_or not:logical_not lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal"
NUMPY: dict[str, Callable[..., Any]] = {
    **{name.split(":")[0]: getattr(np, name.split(":")[-1]) for name in f"{_SAME_NAME} {_RENAMED}".split()},
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "lgamma": _special("gammaln"),
    **PRIMITIVES,
    "logistic": lambda value: 1 / (1 + np.exp(-value)),
    "rsqrt": lambda value: value**-0.5,
    "select_n": lambda which, no, yes, *more: np.where(which, yes, no),
}
# What a function that mixes rows commonly does to a column. Rows are the last axis here.
_OVER_ROWS: dict[str, Callable[[Any], Any]] = {
    "reduce_sum": functools.partial(np.sum, axis=-1, keepdims=True),
    "reduce_max": functools.partial(np.max, axis=-1, keepdims=True),
    "reduce_min": functools.partial(np.min, axis=-1, keepdims=True),
    "cumsum": functools.partial(np.cumsum, axis=-1),
}
_UNCHANGED = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy", "copy_p", "transpose")
_LINEAR = ("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "slice", "concatenate", "pad", "rev", "stack")
_BILINEAR = ("mul", "dot_general", "conv_general_dilated")
# An operation, and then its inverses.
_SUM: tuple[str, ...] = ("add", "sub", "neg")
_PRODUCT: tuple[str, ...] = ("mul", "div")


class Node(NamedTuple):
    op: str  # a JAX primitive, or "parameter", "column" or "constant"
    inputs: tuple[int, ...]
    value: Any  # a parameter's positions, a column's number and position, a constant, or a power
    parameters: frozenset[int]  # those that it depends on
    has_data: bool


class Operand(NamedTuple):
    """Of a sum or a product."""

    shape: int  # equal for those that differ only in their parameters
    sign: int  # -1 if it is subtracted, or divided by
    node: int
    indices: tuple[int, ...]


class LikeTerms(NamedTuple):
    indices: np.ndarray  # (terms, parameters that each has to itself), fixed ones included
    first_term: list[Operand]  # what the first term consists of
    root: int  # the node of their sum or product


class Graph:
    """Nodes are in order of evaluation. Parameters are numbered by their place in the model's flat vector."""

    def __init__(self, jaxpr: Any, constants: Sequence[Any], positions: Sequence[range], free: int) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Any, int] = {}
        self._free = free
        leaves = [self._constant(value) for value in constants]
        leaves += [self._add("parameter", (), tuple(places)) for places in positions]
        leaves += [self._add("column", (), (index, None)) for index in range(len(jaxpr.invars) - len(leaves))]
        self.output: int = walk(jaxpr, leaves, self._apply, self._constant)[0]
        self.users: list[list[int]] = [[] for _ in self.nodes]
        for index in self.ancestry(self.output):
            for source in dict.fromkeys(self.nodes[index].inputs):
                self.users[source].append(index)

    def _add(self, op: str, inputs: tuple[int, ...], value: Any = None) -> int:
        if (op, inputs, value) not in self._known:
            own = [place for place in value if place < self._free] if op == "parameter" else []
            parameters = frozenset(own).union(*(self.nodes[index].parameters for index in inputs))
            has_data = op == "column" or any(self.nodes[index].has_data for index in inputs)
            self._known[op, inputs, value] = len(self.nodes)
            self.nodes.append(Node(op, inputs, value, parameters, has_data))
        return self._known[op, inputs, value]

    def _constant(self, value: Any) -> int:
        scalar = np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"
        return self._add("constant", (), float(np.asarray(value).item()) if scalar else math.nan)

    def _apply(self, eqn: Any, *inputs: int) -> list[int]:
        op, outputs = eqn.primitive.name, range(len(eqn.outvars))
        source = self.nodes[inputs[0]] if inputs else None
        shape = eqn.invars[0].aval.shape if inputs else ()
        rounds = op == "convert_element_type" and source and source.parameters and eqn.params["new_dtype"].kind in "iu"
        if op in _UNCHANGED and not rounds:
            return [inputs[0]]
        picks = source is not None and source.op in ("parameter", "column") and op in ("slice", "unstack")
        if source and picks and (picked := self._pick(source, shape, eqn)):
            return picked
        if source and op in ("slice", "unstack") and (picked := self._unstack(source, shape, eqn)):
            return picked
        if op in ("stack", "concatenate"):
            return [
                self._add(op, inputs, (eqn.outvars[0].aval.shape, eqn.params.get("axis", eqn.params.get("dimension"))))
            ]
        if op == "integer_pow":
            return [self._add(op, inputs, eqn.params["y"])]
        plain = op in NUMPY or (op in _OVER_ROWS and len(shape) == 1)
        return [self._add(op, inputs, None if plain else (options_of(eqn), index)) for index in outputs]

    def _pick(self, source: Node, shape: tuple[int, ...], eqn: Any) -> list[int]:
        """Leaves for single entries of a parameter vector, or single columns of a matrix."""
        if eqn.primitive.name == "unstack":
            places = list(range(shape[0])) if source.op == "parameter" else []
        else:
            single = eqn.outvars[0].aval.shape[-1] == 1 and eqn.outvars[0].aval.shape[:-1] == shape[:-1]
            places = [eqn.params["start_indices"][-1]] if single else []
        if source.op == "parameter" and shape == (len(source.value),):
            return [self._add("parameter", (), (source.value[place],)) for place in places]
        if source.op == "column" and source.value[1] is None:
            return [self._add("column", (), (source.value[0], place)) for place in places]
        return []

    def _unstack(self, source: Node, shape: tuple[int, ...], eqn: Any) -> list[int]:
        """The operands of a stack that is taken apart again, as by ``x, y = X``."""
        stacked, axis = source.value if source.op in ("stack", "concatenate") else (None, 0)
        if stacked != shape or shape[axis] != len(source.inputs):
            return []
        if eqn.primitive.name == "unstack":
            return list(source.inputs) if eqn.params["axis"] == axis else []
        single = eqn.outvars[0].aval.shape == (*shape[:axis], 1, *shape[axis + 1 :])
        return [source.inputs[eqn.params["start_indices"][axis]]] if single else []

    def ancestry(self, index: int, given: Sequence[int] = ()) -> list[int]:
        """The node and all that it is computed from, in order, not looking below the nodes that are `given`."""
        needed = {index}
        for other in range(index, -1, -1):
            if other in needed and other not in given:
                needed.update(self.nodes[other].inputs)
        return sorted(needed)

    @functools.cached_property
    def linear(self) -> frozenset[int]:
        """As many parameters as we can find in which the model is jointly linear."""
        curved: set[int] = set()
        clashes: dict[int, set[int]] = {place: set() for place in range(self._free)}
        for node in map(self.nodes.__getitem__, self.ancestry(self.output)):
            parts = [self.nodes[index].parameters for index in node.inputs]
            if node.op in _BILINEAR:
                for one, other in itertools.permutations(parts):
                    for place in one:
                        clashes[place] |= other
            elif node.op in ("div", "select_n"):
                curved |= parts[1 if node.op == "div" else 0]
            elif node.op not in _LINEAR:
                curved.update(*parts)
        chosen: set[int] = set()
        for place in sorted(clashes.keys() - curved, key=lambda place: (len(clashes[place] - curved), place)):
            if not clashes[place] & (chosen | {place}):
                chosen.add(place)
        return frozenset(chosen)

    @functools.cached_property
    def amplitudes(self) -> list[int]:
        """The linear parameters that scale a term with a nonlinear one in it."""
        found: set[int] = set()
        for node in self.nodes:
            if node.op in ("mul", "div") and node.parameters - self.linear:
                found |= node.parameters & self.linear
        return sorted(found)

    @functools.cached_property
    def in_numpy(self) -> bool:
        """Whether `value` can compute the output."""

        def known(node: Node) -> bool:
            if node.op in ("parameter", "constant"):
                return len(node.value) == 1 if node.op == "parameter" else not math.isnan(node.value)
            over_rows = node.op in _OVER_ROWS and node.value is None and not node.parameters
            return over_rows or node.op in (*NUMPY, "column", "integer_pow")

        return all(known(self.nodes[index]) for index in self.ancestry(self.output))

    @functools.cached_property
    def like_terms(self) -> list[LikeTerms]:
        """Each set of terms of one sum, or factors of one product, that differ only in parameters of their own."""
        shapes, wholes, found = self._shapes(), collections.defaultdict(list), []
        for index, (shape, used) in shapes.items():
            whole, sign = self._whole(index)
            if whole != index and used and self.nodes[index].has_data:
                wholes[whole].append(Operand(shape, sign, index, used))
        for whole, operands in wholes.items():
            groups = collections.defaultdict(list)
            for term in _linked(operands) if len(operands) > 1 else ():
                places = list(dict.fromkeys(place for operand in term for place in operand.indices))
                outside = map(self.nodes.__getitem__, self.ancestry(self.output, [operand.node for operand in term]))
                shared = {place for node in outside if node.op == "parameter" for place in node.value}
                wiring = tuple((part.shape, part.sign, *map(places.index, part.indices)) for part in term)
                if own := [place for place in places if place not in shared]:
                    groups[wiring, tuple(place if place in shared else None for place in places)].append((own, term))
            for terms in (sorted(terms) for terms in groups.values() if len(terms) > 1):
                found.append(LikeTerms(np.array([own for own, _ in terms]), terms[0][1], whole))
        return found

    def _whole(self, index: int) -> tuple[int, int]:
        """The largest sum or product of which the node is one operand, and -1 if that subtracts or divides by it."""
        sign, used_by = 1, [self.nodes[user].op for user in self.users[index]]
        family = _SUM if used_by and used_by[0] in _SUM else _PRODUCT
        if self.nodes[index].op in family and len(used_by) == 1:
            return index, sign
        while len(self.users[index]) == 1 and (user := self.nodes[self.users[index][0]]).op in family:
            if user.inputs.count(index) > 1:
                break
            sign *= -1 if user.op != family[0] and user.inputs[-1] == index else 1
            index = self.users[index][0]
        return index, sign

    def _shapes(self) -> dict[int, tuple[int, tuple[int, ...]]]:
        """For each node, a number that ignores which parameters it has, and those parameters in order of use."""
        shapes: dict[int, tuple[int, tuple[int, ...]]] = {}
        numbers: dict[Any, int] = {}
        for index in self.ancestry(self.output):
            node = self.nodes[index]
            parts = [shapes[source] for source in node.inputs]
            parts = sorted(parts, key=lambda part: part[0]) if node.op in ("add", "mul") else parts
            own = node.value if node.op == "parameter" else ()
            places = tuple(dict.fromkeys(itertools.chain(own, *(places for _, places in parts))))
            wiring = tuple((shape, tuple(map(places.index, used))) for shape, used in parts)
            shapes[index] = numbers.setdefault((node.op, len(own) or node.value, wiring), len(numbers)), places
        return shapes

    def features(self, columns: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """The value of each node that depends on the data alone, from columns shaped (curves, rows, ...)."""
        values: dict[int, Any] = {}
        holds_parameter: set[int] = set()
        for index in self.ancestry(self.output):
            node = self.nodes[index]
            if node.op == "parameter" or holds_parameter.intersection(node.inputs):
                holds_parameter.add(index)
            elif node.op == "column":
                column, place = columns[node.value[0]], node.value[1]
                if place is not None:  # one column of a matrix, or one row of a vector
                    column = column[:, :, place] if column.ndim == 3 else column[:, place : place + 1]
                values[index] = column if column.ndim == 2 else np.nan
            elif node.op in _OVER_ROWS and node.value is None and np.ndim(values[node.inputs[0]]) == 2:
                values[index] = _OVER_ROWS[node.op](values[node.inputs[0]])
            else:
                values[index] = compute(node, [values[source] for source in node.inputs])
        shape = columns[0].shape[:2]
        return {
            index: np.broadcast_to(value, (max(len(column) for column in columns), shape[1]))
            for index, value in values.items()
            if self.nodes[index].has_data and (index == self.output or holds_parameter.intersection(self.users[index]))
        }

    def value(self, index: int, params: Any, features: Mapping[int, Any], select: Callable[[Any], Any]) -> Any:
        """A node's value, or NaN if NumPy cannot tell. `params` goes by place, and `at` picks a feature's rows."""
        values: dict[int, Any] = {}
        pending = [index]
        while pending:
            current, node = pending[-1], self.nodes[pending[-1]]
            if current in features:
                values[current] = select(features[current])
            elif node.op == "parameter":
                values[current] = params[node.value[0]] if len(node.value) == 1 else np.nan
            elif missing := [source for source in node.inputs if source not in values]:
                pending += missing
                continue
            else:
                values[current] = compute(node, [values[source] for source in node.inputs])
            pending.pop()
        return values[index]


def compute(node: Node, inputs: list[Any]) -> Any:
    """One operation in NumPy. Call it with floating-point warnings off."""
    if node.op == "constant":
        return np.float64(node.value)
    if node.op == "integer_pow":
        return np.asarray(inputs[0], float) ** node.value
    return np.asarray(NUMPY[node.op](*inputs), float) if node.op in NUMPY else np.float64(np.nan)


def _linked(operands: list[Operand]) -> list[list[Operand]]:
    """Operands that share a parameter are one term, as a sine and a cosine are, unless all of their shape share it."""
    common: dict[int, set[int]] = {}
    for shape, count in collections.Counter(operand.shape for operand in operands).items():
        alike = [set(operand.indices) for operand in operands if operand.shape == shape]
        common[shape] = set.intersection(*alike) if count > 1 else set()
    everywhere = set().union(*common.values())
    terms: list[list[Operand]] = []
    for operand in operands:
        own = set(operand.indices) - everywhere
        joined = [term for term in terms if any(own.intersection(part.indices) for part in term)]
        terms = [term for term in terms if term not in joined] + [sorted(itertools.chain([operand], *joined))]
    return terms
