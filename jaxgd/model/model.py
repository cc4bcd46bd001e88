"""A formula or a function, as the solver sees it: a traced computation on one flat vector of parameters."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import own_settings
from jaxgd.backend.tracing import Traced, trace
from jaxgd.core.linalg import UNROLLED
from jaxgd.core.objective import Expansion, expand
from jaxgd.model import evaluation as jaxprs
from jaxgd.model.formula import Binding, coefficient, evaluate, parse
from jaxgd.model.graph import Graph
from jaxgd.model.parameters import Parameters, Shape

# Operations in a model that is still quick to compile as one function.
SHORT = 200
_SHAPING = {"broadcast_in_dim", "squeeze", "slice", "reshape"}


class Known(NamedTuple):
    """What a compiled model is given beside the free parameters and the inputs, so that a change compiles nothing."""

    numbers: Array  # the fixed parameters, and then `Model.numbers`
    arrays: Sequence[Array]  # `Model.arrays`


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """`traced` takes the parameters by name and then the columns: one row of each if `row_wise`."""

    traced: Traced
    parameters: Parameters
    row_wise: bool
    host: Any = None  # the `Host` of a function that cannot be traced
    seen_linear: frozenset[int] = frozenset()  # the places in which a host function was found to be linear
    translated: bool = False  # whether it was traced from NumPy, and so has an original to be checked against

    @property
    def numerical(self) -> bool:
        """Whether it runs on the host, with finite differences."""
        return self.host is not None

    @functools.cached_property
    def size(self) -> int:
        return self.parameters.size

    @functools.cached_property
    def key(self) -> str | tuple[Any, ...]:
        """Equal for models that can share compiled code. A string holds in any run."""
        digest, layout = self.traced.program.digest, (self.parameters.shapes, *self.parameters.order.tolist())
        rest = layout, self.size, self.row_wise
        return (self.traced.program, rest) if digest is None or self.numerical else f"{digest} {rest}"

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return np.array([value for value in self.traced.constants if _is_number(value)], float)

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        return [np.asarray(value) for value in self.traced.constants if not _is_number(value)]

    @functools.cached_property
    def simple(self) -> bool:
        """Whether it is nothing but arithmetic on a few numbers a row, which XLA can compile into one function."""
        jaxpr = self.traced.program.jaxpr
        small = self.row_wise and self.size <= UNROLLED and len(jaxpr.eqns) < SHORT
        return small and jaxprs.primitives(jaxpr) <= jaxprs.ELEMENTWISE | _SHAPING

    @functools.cached_property
    def sequential(self) -> bool:
        """Whether lanes gain nothing from running side by side, as for a host function or an ODE solver."""
        return self.numerical or not jaxprs.primitives(self.traced.program.jaxpr).isdisjoint(
            {"while", "custom_vmap_call"}
        )

    @functools.cached_property
    def graph(self) -> Graph:
        positions = [self.parameters.indices[name] for name in self.parameters.names]
        return Graph(self.traced.program.jaxpr, self.traced.constants, positions, self.size)

    @functools.cached_property
    def linear(self) -> np.ndarray:
        """Which free parameters can be solved for exactly, given the others."""
        return np.isin(np.arange(self.size), list(self.seen_linear if self.host else self.graph.linear))

    @functools.cached_property
    def is_linear(self) -> bool:
        return bool(self.linear.all())

    def call(self, program: Any, *arguments: Any, rough: bool = False) -> np.ndarray:
        """The result of a compiled program that holds this model."""
        return self.host.serve(rough, program, *arguments) if self.host else program(*arguments)

    def predict(self, params: Array, known: Known, columns: Sequence[Array]) -> Array:
        """A value for each row."""
        function = functools.partial(self._evaluate, self.parameters.split(params), known)
        return jax.vmap(function)(*columns) if self.row_wise else function(*columns)

    def linearize(self, params: Array, known: Known, columns: Sequence[Array], places: Any = None) -> Expansion:
        """The values, and their derivatives by all the free parameters or by those at `places`.

        A row's derivatives take one pass in reverse mode, however many they are.
        """
        places = np.arange(self.size) if places is None else np.asarray(places)
        if not self.row_wise:
            return expand(lambda w: self.predict(w, known, columns), params, places)
        of_row = functools.partial(jax.value_and_grad(self._evaluate), self.parameters.split(params), known)
        values, slopes = jax.vmap(of_row, out_axes=(0, -1))(*columns)
        parts = []
        for name, own in self.parameters.indices.items():
            if wanted := [place - own.start for place in places.tolist() if place in own]:
                rows = slopes[name].reshape(len(own), -1)
                parts += [rows] if len(wanted) == len(own) else [rows[at : at + 1] for at in wanted]
        return Expansion(values, jnp.concatenate(parts))

    def _evaluate(self, free: dict[str, Array], known: Known, *columns: Array) -> Array:
        parameters, jaxpr = self.parameters, self.traced.program.jaxpr

        def parameter(name: str) -> Array:
            if name in free:
                return free[name]
            places = parameters.indices[name]
            return known.numbers[places.start - self.size : places.stop - self.size].reshape(parameters.shape_of[name])

        numbers = (known.numbers[at] for at in range(parameters.total - self.size, len(known.numbers)))
        arrays = iter(known.arrays)
        constants = [next(numbers if _is_number(value) else arrays) for value in self.traced.constants]
        inputs = map(jnp.reshape, columns, [var.aval.shape for var in jaxpr.invars[-len(columns) :]])
        found = jaxprs.run(jaxpr, [*constants, *map(parameter, parameters.names), *inputs])
        return jnp.reshape(found, () if self.row_wise else -1)

    def through(self, change: Callable[[dict[str, Any]], dict[str, Any]], gain: float = 1.0) -> "Model":
        """This model with `change` made to its parameters first, and its values times `gain`."""
        names, inputs = self.parameters.names, self.traced.program.jaxpr.invars[len(self.traced.constants) :]

        def changed(*values: Array) -> Array:
            params = change(dict(zip(names, values, strict=False)))
            found = self.traced(*(params[name] for name in names), *values[len(names) :])
            return found if gain == 1 else found * gain

        with own_settings():
            return dataclasses.replace(self, traced=trace(changed, *(placeholder(var.aval.shape) for var in inputs)))


def _is_number(constant: Any) -> bool:
    return np.ndim(constant) == 0 and constant.dtype == np.float64


def placeholder(shape: Shape) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def with_ties(ties: Sequence[tuple[str, str]], params: dict[str, Any]) -> dict[str, Any]:
    """`params`, with each tied one worked out from the others."""
    params = dict(params)
    for name, formula in ties:
        params[name] = jnp.broadcast_to(evaluate(parse(formula).body, params, jnp), jnp.shape(params[name]))
    return params


@functools.lru_cache(maxsize=64)
def tied(model: Model, ties: tuple[tuple[str, str], ...]) -> Model:
    """`model`, some of whose fixed parameters follow others."""
    parameters = dataclasses.replace(model.parameters, ties=ties)
    return dataclasses.replace(model.through(functools.partial(with_ties, ties)), parameters=parameters)


@functools.lru_cache(maxsize=64)
def formula_model(binding: Binding, fixed: frozenset[str]) -> Model:
    names = binding.parameters

    def one_row(*values: Array) -> Array:
        named = {key: w for name, w in zip(names, values, strict=False) for key in (name, coefficient(name))}
        return evaluate(binding.body, named | dict(zip(binding.inputs, values[len(names) :], strict=True)), jnp)

    with own_settings():
        traced = trace(one_row, *[placeholder(())] * (len(names) + len(binding.inputs)))
    return Model(traced, Parameters(names, ((),) * len(names), fixed), row_wise=True)
