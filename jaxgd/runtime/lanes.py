"""Turns a program for one lane into the function that is compiled for a call of many.

That function takes the packed arguments, as (lanes, numbers), and the rows, as (blocks, rows of a block). It returns
the packed results, as (lanes, numbers). Lanes run in turn in a loop, or side by side under `vmap`, as the layout says.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.backend import unstable
from jaxgd.backend.devices import AXIS
from jaxgd.core.objective import Objective
from jaxgd.data.arrays import Data
from jaxgd.likelihood import Likelihood
from jaxgd.likelihood.weights import weighted
from jaxgd.model.model import Known, Model
from jaxgd.runtime import packing
from jaxgd.runtime.layout import Layout
from jaxgd.runtime.program import Program, Totals
from jaxgd.runtime.residuals import Residuals


@dataclasses.dataclass(frozen=True, eq=False)
class LaneFunction:
    """A `program` over all the lanes of a call."""

    program: Program
    model: Model
    likelihood: Likelihood
    layout: Layout
    on_several_devices: bool

    def __call__(self, packed: Array, *common: Any) -> Array:
        """`common` is the rows, the model's arrays and the program's arguments."""
        earlier_results: list[Array] = []
        for number in range(len(self.program.phases)):
            one_lane = functools.partial(self._one_lane, number)
            all_lanes = functools.partial(self._side_by_side if self.layout.mapped else _in_turn, one_lane)
            kernel = unstable.as_one_kernel(all_lanes) if self.layout.one_kernel else all_lanes
            earlier_results = [kernel([packed, *earlier_results], *common)]
        return earlier_results[0]

    def _side_by_side(self, one_lane: Callable[..., Array], per_lane: list[Array], *common: Any) -> Array:
        """Run the lanes under `vmap`. Spare ones repeat the first, so that none holds up the others."""
        width = len(per_lane[0])
        first_lane = lax.axis_index(AXIS) * width if self.on_several_devices else 0
        is_spare = jnp.arange(width) + first_lane >= packing.lanes_used(per_lane[0])
        filled = [jnp.where(is_spare[:, None], array[0], array) for array in per_lane]
        return jax.vmap(lambda vectors: one_lane(vectors, *common))(filled)

    def _one_lane(self, number: int, vectors: list[Array], rows: Data, arrays: list[Array], *arguments: Any) -> Array:
        """Run the phase `number`. `vectors` are the lane's packed arguments, and any results of the phase before."""
        model = self.model
        layout = self.layout
        phases = self.program.phases
        known_length = model.parameters.total - model.size + len(model.numbers)
        header, lane, known = packing.unpack_arguments(vectors[0], model.size, known_length)
        earlier = [packing.unpack_results(vector, phases[number - 1].fields) for vector in vectors[1:]]

        if layout.looped:
            blocks = header.first_block.astype(int), header.end_block.astype(int)
        else:
            blocks = None
            rows = rows.map(lambda array: array[header.first_block.astype(int)])
        axis = AXIS if self.on_several_devices and layout.split else None
        residuals = Residuals(Known(known, arrays), lane.scale, model, self.likelihood)

        sums = Objective(residuals, rows, 0.0, 0.0, 1.0, blocks, axis).total(self._sums_of_y)
        n, total, weighted_squares, weighted_total, weights = jnp.unstack(sums)
        size_of_y = jnp.sqrt(weighted_squares / n)
        objective = Objective(residuals, rows, 0.0, size_of_y, layout.block / n, blocks, axis)
        totals = Totals(n=n, mean=total / n, level=weighted_total / weights, absolute=header.absolute > 0)

        results = phases[number].function(objective, lane, totals, *earlier, *arguments, **dict(self.program.options))
        return packing.pack_results(results, phases[number].fields)

    def _sums_of_y(self, rows: Data) -> Array:
        """Return Σ1, Σy, Σw²y², Σw²y and Σw² over the rows of a block that are present."""
        present = ~jnp.isnan(rows.y)
        ones = weighted(rows, jnp.ones_like(rows.y))
        y = weighted(rows, rows.y)
        terms = [present * 1.0, jnp.where(present, rows.y, 0), y * y, y * ones, ones * ones]
        # One sum costs a short curve less, and a long block is quicker summed where it lies.
        return jnp.stack(list(map(jnp.sum, terms))) if self.layout.split else jnp.sum(jnp.stack(terms), axis=1)


def _in_turn(one_lane: Callable[..., Array], per_lane: list[Array], *common: Any) -> Array:
    """Run the lanes in a loop. On a CPU that beats `vmap` for small models, and never waits for a slow lane."""
    jitted: Any = jax.jit(one_lane)  # so that finding the shape and building the loop share one trace
    shape = jitted.eval_shape([array[0] for array in per_lane], *common).shape
    empty = jnp.zeros((len(per_lane[0]), *shape))

    def run_lane(lane: Array, results: Array) -> Array:
        result = jitted([lax.dynamic_index_in_dim(array, lane, keepdims=False) for array in per_lane], *common)
        return lax.dynamic_update_index_in_dim(results, result, lane, 0)

    return lax.fori_loop(0, packing.lanes_used(per_lane[0]).astype(int), run_lane, empty)
