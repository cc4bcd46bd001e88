"""A formula or a function, as the fitting layer sees it: a traced computation on one flat vector of parameters."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxgd.backend.tracing import Traced, trace
from jaxgd.core.linalg import UNROLLED
from jaxgd.model.binding import Binding, coefficient
from jaxgd.model.graph import Graph
from jaxgd.model.jaxprs import ELEMENTWISE, STEEP, primitives, run_tamed
from jaxgd.model.operations import evaluate

Shape = tuple[int, ...]

# Operations in a model that is still quick to compile as one function.
SHORT = 200


class Parameters:
    """Where each named parameter stands in the flat vector. The free ones come first, and the fixed ones after."""

    def __init__(self, names: tuple[str, ...], shapes: tuple[Shape, ...], fixed: frozenset[str]) -> None:
        self.names, self.fixed = names, fixed
        self.shapes = dict(zip(names, shapes, strict=True))
        self.places: dict[str, range] = {}
        self.total = 0
        for name in sorted(names, key=fixed.__contains__):
            self.places[name] = range(self.total, self.total + math.prod(self.shapes[name]))
            self.total = self.places[name].stop
        self.size = sum(len(self.places[name]) for name in names if name not in fixed)  # of the free part
        self.no_fixed, self.no_low, self.no_high = np.zeros(0), np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.order = np.array([place for name in names for place in self.places[name]], int)  # as the user wrote them
        self._plain = not fixed and not any(shapes)
        self.labels = [
            name + (str(list(index)) if index else "")
            for name in self.places
            for index in np.ndindex(self.shapes[name])
        ]

    def named(self, vector: np.ndarray) -> dict[str, Any]:
        """Floats and arrays by name, from the last axis of `vector`."""
        if vector.ndim == 1 and self._plain:
            return dict(zip(self.names, vector.tolist(), strict=True))
        parts = {name: vector[..., self.places[name].start : self.places[name].stop] for name in self.names}
        parts = {name: part.reshape(vector.shape[:-1] + self.shapes[name]) for name, part in parts.items()}
        return {name: part.item() if part.ndim == 0 else part.copy() for name, part in parts.items()}


class Leaf(NamedTuple):
    """A part of the vector that is differentiated as one: a scalar, or an array too long to take entry by entry."""

    places: range
    whole: bool


class Model:
    """`traced` takes the parameters in the layout's order and then the columns: one row of each if `row_wise`."""

    def __init__(self, traced: Traced, layout: Parameters, row_wise: bool, numerical: bool = False) -> None:
        self.traced, self.parameters, self.row_wise, self.numerical = traced, layout, row_wise, numerical
        self.size = layout.size
        self.derived: dict[Any, Any] = {}  # its compiled code and analyses, which go when the model does
        used = primitives(traced.program.jaxpr)
        only_products = "dot_general" in used and used.isdisjoint(STEEP | {"sin", "cos", "integer_pow", "slice"})
        self.leaves: list[Leaf] = []
        for places in (places for name, places in layout.places.items() if name not in layout.fixed):
            whole = len(places) > (1 if only_products else UNROLLED)
            self.leaves += [Leaf(places, True)] if whole else [Leaf(range(at, at + 1), False) for at in places]
        self.scalar = not any(leaf.whole for leaf in self.leaves)
        # Nothing but arithmetic on a few numbers a row, which XLA can compile into one function, loop and all.
        self.simple = self.scalar and self.size <= UNROLLED and row_wise and len(traced.program.jaxpr.eqns) < SHORT
        self.simple &= used <= ELEMENTWISE | {"broadcast_in_dim", "squeeze", "slice", "reshape"}
        self._steep = not used.isdisjoint(STEEP | {"integer_pow"})

    @functools.cached_property
    def graph(self) -> Graph:
        positions = [self.parameters.places[name] for name in self.parameters.names]
        return Graph(self.traced.program.jaxpr, self.traced.constants, positions, self.size)

    @functools.cached_property
    def linear(self) -> np.ndarray:
        """Which free parameters can be solved for exactly, given the others."""
        flags = [self.graph.linear.issuperset(leaf.places) for leaf in self.leaves]
        return np.repeat(flags, [len(leaf.places) for leaf in self.leaves])

    @functools.cached_property
    def is_linear(self) -> bool:
        return bool(self.linear.all())

    def split(self, vector: Array, leaves: Sequence[Leaf] | None = None) -> tuple[Array, ...]:
        """The vector of all free parameters, or of those in `leaves`, as separate leaves."""
        parts, at = [], 0
        for leaf in self.leaves if leaves is None else leaves:
            parts.append(vector[at : at + len(leaf.places)] if leaf.whole else vector[at])
            at += len(leaf.places)
        return tuple(parts)

    def _evaluate(self, run: Callable[..., Array], leaves: Sequence[Array], fixed: Array, columns: Any) -> Array:
        by_place = {leaf.places.start: part for leaf, part in zip(self.leaves, leaves, strict=True)}
        params = []
        for name in self.parameters.names:
            places, shape = self.parameters.places[name], self.parameters.shapes[name]
            if name in self.parameters.fixed:
                value = fixed[places.start - self.size : places.stop - self.size]
            else:
                parts = [by_place[at] for at in places if at in by_place]
                value = parts[0] if len(parts) == 1 else jnp.stack(parts)
            params.append(value.reshape(shape))
        jaxpr = self.traced.program.jaxpr
        shapes = [var.aval.shape for var in jaxpr.invars[-len(columns) :]]

        def on(*values: Array) -> Array:
            arguments = [*self.traced.constants, *params, *map(jnp.reshape, values, shapes)]
            return run(jaxpr, arguments).reshape(() if self.row_wise else -1)

        return jax.vmap(on)(*columns) if self.row_wise else on(*columns)

    @functools.cached_property
    def predict(self) -> Callable[..., Array]:
        """``predict(leaves, fixed, columns)``, a value for each row."""
        return functools.partial(self.followed_by(lambda values, _: values), rest=None)

    def followed_by(self, then: Callable[[Array, Any], Array]) -> Callable[..., Array]:
        """``f(leaves, fixed, columns, rest)``, which is ``then(predictions, rest)``. `then` works row by row.

        Where it is finite, so are its derivatives by the leaves. Each is found in forward mode, once, so that the
        gradient and the curvature are sums over the same columns.
        """

        def run(tame: bool, leaves: tuple[Array, ...], fixed: Array, columns: Any, rest: Any) -> Array:
            interpret = run_tamed if tame else lambda jaxpr, values: jax.core.eval_jaxpr(jaxpr, [], *values)[0]
            return then(self._evaluate(interpret, leaves, fixed, columns), rest)

        if not self.scalar:
            return functools.partial(run, False)

        @functools.partial(jax.jit, static_argnums=0)
        def slope(index: int, leaves: tuple[Array, ...], *others: Any) -> Array:
            def of_leaf(leaf: Array) -> Array:
                return run(self._steep, (*leaves[:index], leaf, *leaves[index + 1 :]), *others)

            return jax.jvp(of_leaf, (leaves[index],), (jnp.ones_like(leaves[index]),))[1]

        def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
            moved = [(index, dw) for index, dw in enumerate(tangents[0]) if not isinstance(dw, SymbolicZero)]
            value: Any = function(*primals)
            parts = [slope(index, *primals) * dw for index, dw in moved]
            return value, functools.reduce(jnp.add, parts) if parts else jnp.zeros_like(value)

        plain = jax.jit(functools.partial(run, False))
        function: Any = jax.custom_jvp(lambda leaves, fixed, columns, rest: plain(leaves, fixed, columns, rest))
        function.defjvp(derivative, symbolic_zeros=True)
        return function


def placeholder(shape: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def formula_model(binding: Binding, fixed: frozenset[str]) -> Model:
    """Formulas that compute the same on their columns share a model, whatever those are called in the data."""
    return _formula_model(binding.body, binding.inputs, binding.parameters, fixed)


@functools.lru_cache(maxsize=64)
def _formula_model(body: Any, inputs: tuple[str, ...], parameters: tuple[str, ...], fixed: frozenset[str]) -> Model:
    def one_row(*values: Array) -> Array:
        params, columns = values[: len(parameters)], values[len(parameters) :]
        named = {key: w for name, w in zip(parameters, params, strict=True) for key in (name, coefficient(name))}
        return evaluate(body, named | dict(zip(inputs, columns, strict=True)), jnp)

    with jax.enable_x64(True):
        traced = trace(one_row, *[placeholder(())] * (len(parameters) + len(inputs)))
    return Model(traced, Parameters(parameters, ((),) * len(parameters), fixed), row_wise=True)
