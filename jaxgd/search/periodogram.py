"""The spacing of an input's values, and the periodogram of a signal along it. Arrays are (curves, rows).

The periodogram suggests the frequencies from which the search starts. Rows need not be evenly spaced: each is added to
the nearest cell of an even grid, whose FFT then approximates the Fourier sum over the rows.
"""

from typing import NamedTuple

import numpy as np

from jaxgd.search.tolerances import EVEN_SPACING_TOLERANCE, REPEATED_INPUT_TOLERANCE

# The grid is padded with zeros to this many times its length, so that each peak of the spectrum has several bins.
OVERSAMPLING = 4
# The most cells of the grid for a single curve, whose FFT then takes some tens of milliseconds.
MOST_CELLS = 2**19
# The most cells for each row of a curve in a batch, where every curve has its own FFT.
BATCH_CELLS_PER_ROW = 16


class Spacing(NamedTuple):
    """How an input's values are spaced. Each array has an entry for each curve."""

    step: np.ndarray  # of the grid if there is one, and otherwise the median step between distinct values
    is_even: np.ndarray  # whether they lie on an even grid, which may have gaps and repeats


class Periodogram(NamedTuple):
    """The power of a signal at evenly spaced frequencies, from zero."""

    power: np.ndarray  # (curves, bins), in arbitrary units
    bin_width: np.ndarray  # (curves,) the angular frequency of the first bin above zero


@np.errstate(all="ignore")
def spacing_of(values: np.ndarray) -> Spacing:
    """Return the spacing of each curve's `values`, which may be in any order."""
    ordered = np.sort(values, axis=1)
    span = ordered[:, -1] - ordered[:, 0]
    steps = np.diff(ordered, axis=1, append=ordered[:, -1:])
    is_step = steps > REPEATED_INPUT_TOLERANCE * span[:, None]
    rising_steps = np.sort(np.where(is_step, steps, np.inf), axis=1)
    least_step = rising_steps[:, :1]
    median_step = np.take_along_axis(rising_steps, is_step.sum(axis=1, keepdims=True) // 2, axis=1)

    step = median_step[:, 0]
    is_even = np.zeros(len(ordered), bool)
    for guess in (least_step, median_step):  # a grid with many gaps has the least step as its own
        multiples = np.rint(steps / guess)
        is_whole_multiple = (multiples > 0) & (np.abs(steps / guess - multiples) < EVEN_SPACING_TOLERANCE)
        is_on_grid = np.all(~is_step | is_whole_multiple, axis=1)
        step = np.where(is_on_grid, span / multiples.sum(axis=1), step)
        is_even = is_even | is_on_grid
    return Spacing(step=step, is_even=is_even)


def periodogram_of(signal: np.ndarray, x: np.ndarray, weight: np.ndarray, spacing: Spacing) -> Periodogram:
    """Return the periodogram along `x` of a `signal` that has been multiplied by `weight`, less its linear trend."""
    curve_count, rows = x.shape
    offsets = x - x.min(axis=1, keepdims=True)
    # Uneven rows get a finer grid, since they can show frequencies beyond the Nyquist limit of their usual step.
    cell_width = np.where(spacing.is_even, spacing.step, spacing.step / 2)
    most_cells = MOST_CELLS if curve_count == 1 else BATCH_CELLS_PER_ROW * rows
    cell_width = np.maximum(cell_width, offsets.max(axis=1) / most_cells)
    cells = np.nan_to_num(np.rint(offsets / cell_width[:, None]), nan=0, posinf=0).astype(int)
    length = OVERSAMPLING * 2 ** int(np.ceil(np.log2(cells.max() + 2)))

    # One count over the grids of all the curves, laid end to end, adds each row to its cell.
    flat_cells = (cells + length * np.arange(curve_count)[:, None]).ravel()
    contributions = (_detrended(signal, offsets, weight) * weight).ravel()
    grid = np.bincount(flat_cells, contributions, length * curve_count).reshape(curve_count, length)
    spectrum = np.fft.rfft(grid / np.abs(grid).max(axis=1, keepdims=True))
    return Periodogram(power=np.abs(spectrum) ** 2, bin_width=2 * np.pi / (length * cell_width))


def _detrended(signal: np.ndarray, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a weighted `signal` less its least-squares line, whose power would swamp the low frequencies."""
    centred_x = weight * x - weight * np.average(x, axis=1, weights=weight**2, keepdims=True)
    for trend in (weight, centred_x):  # which are orthogonal
        coefficient = np.sum(signal * trend, axis=1) / np.sum(trend**2, axis=1)
        signal = signal - np.nan_to_num(coefficient)[:, None] * trend
    return signal
