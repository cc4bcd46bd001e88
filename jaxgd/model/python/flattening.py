"""How complex y, several outputs, images and inputs of any kind lie in the flat real rows that a fit works on."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxgd.errors import InputError
from jaxgd.model.parameters import Shape


def checked(result: Any, shape: Shape, is_complex: bool, xp: Any) -> Any:
    """A function's result in the `shape` of y. It may also be one number, or ravelled as `curve_fit` wants it."""
    given = result.shape
    if given == shape and result.dtype == float and not is_complex:
        return result
    alike = [n for n in given if n != 1] == [n for n in shape if n != 1]
    alike = alike or (min(len(given), len(shape)) == 1 and result.size == math.prod(shape))
    if result.dtype.kind not in "biuf" + "c" * is_complex or not (alike or given in ((), (1,))):
        raise InputError(
            f"The function returns {result.dtype} of shape {given}, but y holds {'complex' if is_complex else 'real'} "
            f"numbers of shape {shape}. It must return what y holds."
            + " To fit each row of y by itself, use fit_many."
            * (len(shape) == 2 and given == shape[1:])
        )
    return (result.reshape(shape) if alike else xp.broadcast_to(result, shape)).astype(complex if is_complex else float)


@dataclasses.dataclass(frozen=True, eq=False)
class Flattening:
    """The leading axes of y are points, at each of which every input has a value. If none lines up so, there are none.

    A point has a row for each real number of its outputs. After the inputs come two columns: which of those numbers a
    row holds, and the row's own number. The first serves a function that takes each point by itself, and the second
    one that needs `x` whole. Either way, any row can be left out.
    """

    x: Any  # as the function takes it
    inputs: Sequence[np.ndarray]  # the arrays in it
    shape: Shape  # of y
    is_complex: bool

    @functools.cached_property
    def _lined_up(self) -> tuple[Shape, list[np.ndarray]]:
        """The shape of the points, and the inputs with one axis for them."""
        with contextlib.suppress(ValueError):  # they do not broadcast
            arrays = np.broadcast_arrays(*self.inputs)
            grid = arrays[0].shape if arrays else ()
            if self.shape == (math.prod(grid),) or (grid and self.shape[: len(grid)] == grid):
                return self.shape[: len(grid)], [array.ravel() for array in arrays]
            if len(arrays) == 1 and grid[:1] == self.shape[:1]:
                return grid[:1], list(arrays)
        return (), [array.reshape(1, -1) for array in self.inputs]

    @property
    def points(self) -> Shape:
        return self._lined_up[0]

    @property
    def outputs(self) -> Shape:
        return self.shape[len(self.points) :]

    def columns(self) -> tuple[np.ndarray, ...]:
        """Inputs that do not line up are repeated to fill the rows, where they still show the search their scale."""
        each = math.prod(self.outputs) * (1 + self.is_complex)
        rows = np.arange(float(math.prod(self.points) * each))
        inputs = [array.repeat(each, 0) if self.points else np.resize(array, each) for array in self._lined_up[1]]
        return *inputs, rows % each if self.points else 0 * rows, rows

    def flat(self, y: Any, xp: Any = np) -> Any:
        """Observations or predictions as rows, behind any leading axes."""
        lead = y.shape[: y.ndim - len(self.shape)]
        y = y.reshape(*lead, math.prod(self.points), -1)
        return (xp.concatenate([y.real, y.imag], axis=-1) if self.is_complex else y).reshape(*lead, -1)

    def spread(self, values: np.ndarray, what: str) -> np.ndarray:
        """Rows from a value for each entry of y, output or point. A complex value is one for each part."""
        if values.shape == self.points and values.shape != self.shape[len(self.shape) - values.ndim :]:
            values = values.reshape(*self.points, *[1] * len(self.outputs))
        try:
            whole = np.broadcast_to(values, np.broadcast_shapes(values.shape, self.shape))
        except ValueError:
            raise InputError(
                f"{what} has shape {values.shape} and y has shape {self.shape}. Give one value, or one for each of y's."
            ) from None
        if np.iscomplexobj(whole) and not self.is_complex:
            raise InputError(f"{what} is complex, but y is real.")
        return self.flat(whole * (1 + 1j) if self.is_complex and not np.iscomplexobj(whole) else whole)

    def restored(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The `values` of the `rows` in the shape and type of y, with NaN for the others."""
        whole = np.full((math.prod(self.points), 1 + self.is_complex, math.prod(self.outputs)), np.nan)
        whole.flat[rows.astype(int)] = values
        whole = np.ascontiguousarray(whole.swapaxes(1, 2))
        return (whole.view(complex) if self.is_complex else whole).reshape(self.shape)

    def describe_row(self, row: int) -> str:
        point, number = divmod(row, math.prod(self.outputs) * (1 + self.is_complex))
        at = (*np.unravel_index(point, self.points), *np.unravel_index(number % math.prod(self.outputs), self.outputs))
        return f"y[{', '.join(map(str, at))}]"


def copied(x: Any) -> Any:
    """With its own copy of each array in it."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, x)
