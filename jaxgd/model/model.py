"""A formula or a function as the solver sees it: a traced computation on one flat vector of parameters.

For p free parameters and n rows, `Model.predict` maps (p,) parameters to (n,) values, and `Model.linearize` adds the
(p, n) derivatives. Both are traced into the solver's compiled programs. Every number that may change between fits
reaches them as an argument, in `Known`, so one compiled program serves all models of the same structure.

A model is *row-wise* if each value depends on its own row of the inputs alone. It is then traced for a single row, and
mapped over any number of them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.backend.devices import own_settings
from jaxgd.backend.tracing import Traced, trace
from jaxgd.core.linalg import UNROLLED
from jaxgd.core.objective import Expansion, expand
from jaxgd.model.evaluation import run
from jaxgd.model.formula import Binding, coefficient, evaluate, parse
from jaxgd.model.graph import Graph
from jaxgd.model.jaxprs import primitives, shape_of
from jaxgd.model.operations import Trait, primitives_with
from jaxgd.model.parameters import Parameters, Shape

if TYPE_CHECKING:
    from jaxgd.model.python.host import Host

# A model with fewer equations than this is still quick to compile as one native function.
SIMPLE_MODEL_EQUATIONS = 200

_FUSIBLE = primitives_with(Trait.ELEMENTWISE | Trait.FUSIBLE)
_SEQUENTIAL = primitives_with(Trait.SEQUENTIAL)


class Known(NamedTuple):
    """What a compiled model takes beside the free parameters and the inputs. Changing these compiles nothing."""

    numbers: Array  # the fixed parameters, and then `Model.numbers`
    arrays: Sequence[Array]  # `Model.arrays`


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A traced model, with the layout of its parameters and what is known of its structure."""

    traced: Traced  # takes each parameter in the user's order, and then each column: one row of it if `row_wise`
    parameters: Parameters
    row_wise: bool
    host: "Host | None" = None  # what calls a function that cannot be traced
    seen_linear: frozenset[int] = frozenset()  # the parameters in which such a function was measured to be linear
    translated: bool = False  # whether it was traced from NumPy, and so has an original to be checked against

    @property
    def numerical(self) -> bool:
        """Whether it runs on the host, with derivatives by finite differences."""
        return self.host is not None

    @functools.cached_property
    def size(self) -> int:
        """The number of free parameters."""
        return self.parameters.size

    @functools.cached_property
    def key(self) -> str | tuple[Any, ...]:
        """A value that is equal for models that can share compiled code. If it is a string, it holds in any process."""
        program = self.traced.program
        layout = (self.parameters.shapes, *self.parameters.order.tolist())
        signature = layout, self.size, self.row_wise
        return (program, signature) if program.digest is None or self.numerical else f"{program.digest} {signature}"

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The single floats that the model's function reads or has written in it, as one vector."""
        return np.array([value for value in self.traced.constants if _is_number(value)], float)

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        """The model's other constants."""
        return [np.asarray(value) for value in self.traced.constants if not _is_number(value)]

    @functools.cached_property
    def simple(self) -> bool:
        """Whether it is nothing but arithmetic on a few numbers a row, which XLA can compile into one function."""
        jaxpr = self.traced.program.jaxpr
        is_small = self.row_wise and self.size <= UNROLLED and len(jaxpr.eqns) < SIMPLE_MODEL_EQUATIONS
        return is_small and primitives(jaxpr) <= _FUSIBLE

    @functools.cached_property
    def sequential(self) -> bool:
        """Whether descents gain nothing from running side by side, as for a host function or an ODE solver."""
        return self.numerical or not _SEQUENTIAL.isdisjoint(primitives(self.traced.program.jaxpr))

    @functools.cached_property
    def graph(self) -> Graph:
        """The model as a graph of operations."""
        parameter_indices = [self.parameters.indices[name] for name in self.parameters.names]
        return Graph(self.traced.program.jaxpr, self.traced.constants, parameter_indices, self.size)

    @functools.cached_property
    def linear(self) -> np.ndarray:
        """(size,) flags for the free parameters that can be solved for exactly, given the others."""
        return np.isin(np.arange(self.size), list(self.seen_linear if self.host else self.graph.linear))

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether it is linear in all its free parameters together."""
        return bool(self.linear.all())

    def call(self, program: Callable[..., np.ndarray], *arguments: Any, rough: bool = False) -> np.ndarray:
        """Run a compiled program that holds this model, and return its result.

        With `rough`, a host function is differentiated more cheaply and given up on sooner, as suits a search.
        """
        return self.host.serve(rough, program, *arguments) if self.host else program(*arguments)

    def predict(self, params: Array, known: Known, columns: Sequence[Array]) -> Array:
        """Return the (rows,) values for the (size,) free parameters, on columns of shape (rows, ...)."""
        function = functools.partial(self._evaluate, self.parameters.split(params), known)
        return jax.vmap(function)(*columns) if self.row_wise else function(*columns)

    def linearize(self, params: Array, known: Known, columns: Sequence[Array], indices: Any = None) -> Expansion:
        """Return the (rows,) values and their (parameters, rows) derivatives.

        The derivatives are by all the free parameters, or by those at the rising `indices`. For a row-wise model they
        take one pass in reverse mode, however many they are. Any other model takes a forward pass for each.
        """
        indices = np.arange(self.size) if indices is None else np.asarray(indices)
        if not self.row_wise:
            return expand(lambda moved: self.predict(moved, known, columns), params, indices)
        of_one_row = functools.partial(jax.value_and_grad(self._evaluate), self.parameters.split(params), known)
        values, slopes_by_name = jax.vmap(of_one_row, out_axes=(0, -1))(*columns)
        blocks = []
        for name, span in self.parameters.indices.items():
            elements = [index - span.start for index in indices.tolist() if index in span]
            if elements:
                slopes = slopes_by_name[name].reshape(len(span), -1)
                is_whole = len(elements) == len(span)
                blocks += [slopes] if is_whole else [slopes[element : element + 1] for element in elements]
        return Expansion(values, jnp.concatenate(blocks))

    def _evaluate(self, free: dict[str, Array], known: Known, *columns: Array) -> Array:
        """Return the value of one row if the model is row-wise, and otherwise the (rows,) values."""
        jaxpr = self.traced.program.jaxpr
        constants = self._constants(known)
        params = [free[name] if name in free else self._fixed_value(name, known) for name in self.parameters.names]
        inputs = map(jnp.reshape, columns, map(shape_of, jaxpr.invars[-len(columns) :]))
        return jnp.reshape(run(jaxpr, [*constants, *params, *inputs]), () if self.row_wise else -1)

    def _constants(self, known: Known) -> list[Array]:
        """Return the traced function's constants in its own order, as `known` has them."""
        fixed_count = self.parameters.total - self.size
        numbers = (known.numbers[index] for index in range(fixed_count, len(known.numbers)))
        arrays = iter(known.arrays)
        return [next(numbers if _is_number(value) else arrays) for value in self.traced.constants]

    def _fixed_value(self, name: str, known: Known) -> Array:
        span = self.parameters.indices[name]
        return known.numbers[span.start - self.size : span.stop - self.size].reshape(self.parameters.shape_of[name])

    def through(self, change: Callable[[dict[str, Any]], dict[str, Any]], gain: float = 1.0) -> "Model":
        """Return a model that applies `change` to its parameters by name, and gives this one's values times `gain`."""
        names = self.parameters.names

        def changed(*arguments: Array) -> Array:
            params = change(dict(zip(names, arguments, strict=False)))
            values = self.traced(*(params[name] for name in names), *arguments[len(names) :])
            return values if gain == 1 else values * gain

        inputs = self.traced.program.jaxpr.invars[len(self.traced.constants) :]
        with own_settings():
            traced = trace(changed, *(placeholder(shape_of(variable)) for variable in inputs))
        return dataclasses.replace(self, traced=traced)


def _is_number(constant: Any) -> bool:
    return np.ndim(constant) == 0 and constant.dtype == np.float64


def placeholder(shape: Shape) -> jax.ShapeDtypeStruct:
    """Return what stands for a float64 array of this shape while a function is traced."""
    return jax.ShapeDtypeStruct(shape, np.float64)


def with_ties(ties: Sequence[tuple[str, str]], params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` with each tied one computed from the others. `ties` is as in `Parameters`."""
    params = dict(params)
    for name, formula in ties:
        params[name] = jnp.broadcast_to(evaluate(parse(formula).body, params, jnp), jnp.shape(params[name]))
    return params


@functools.lru_cache(maxsize=64)
def tied(model: Model, ties: tuple[tuple[str, str], ...]) -> Model:
    """Return `model` with some of its fixed parameters following others. `ties` is as in `Parameters`."""
    parameters = dataclasses.replace(model.parameters, ties=ties)
    return dataclasses.replace(model.through(functools.partial(with_ties, ties)), parameters=parameters)


@functools.lru_cache(maxsize=64)
def formula_model(binding: Binding, fixed: frozenset[str]) -> Model:
    """Return the row-wise model of a formula, in which the parameters named in `fixed` are not fitted."""
    names = binding.parameters

    def one_row(*arguments: Array) -> Array:
        params = dict(zip(names, arguments, strict=False))
        coefficients = {coefficient(name): value for name, value in params.items()}
        inputs = dict(zip(binding.inputs, arguments[len(names) :], strict=True))
        return evaluate(binding.body, params | coefficients | inputs, jnp)

    with own_settings():
        traced = trace(one_row, *[placeholder(())] * (len(names) + len(binding.inputs)))
    return Model(traced, Parameters(names, shapes=((),) * len(names), fixed=fixed), row_wise=True)
