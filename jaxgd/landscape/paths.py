"""The paths of descents that were made with ``record=True``, as NumPy arrays with a row for each step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from jaxgd.core.descend import Run
from jaxgd.core.objective import Params
from jaxgd.core.path import Path
from jaxgd.errors import InputError
from jaxgd.landscape.ranges import drawable
from jaxgd.landscape.tolerances import BLOWN_UP_GROWTH
from jaxgd.messages import Option
from jaxgd.results.fit import Fit

# One recorded descent, or a list of them, or a dict whose keys name them. A `Run` from `vmap` holds many.
Descents: TypeAlias = Fit | Run | Path | Sequence["Descents"] | Mapping[str, "Descents"]


class RecordedPath(NamedTuple):
    """One descent, from its start to its last step."""

    label: str  # for a legend, or empty
    params: Params  # each leaf has a leading axis with an entry for each point
    mse: np.ndarray  # (points,)


def recorded_paths(descents: Descents, label: str = "") -> list[RecordedPath]:
    """Return the path of each of the `descents`, in order. `label` names those that no key of a dict names."""
    if isinstance(descents, Fit | Run | Path):  # a `Path` is a tuple too, so this test comes first
        return _paths_of_lanes(descents, label)
    if isinstance(descents, Mapping):
        return [path for key, entry in descents.items() for path in recorded_paths(entry, str(key))]
    if isinstance(descents, list | tuple):
        return [path for entry in descents for path in recorded_paths(entry, label)]
    raise InputError(
        "A descent is a Fit, a Run or a path, or a list or dict of them, not {type}.",
        code="not_a_descent",
        type=type(descents).__name__,
    )


def _paths_of_lanes(descent: Fit | Run | Path, label: str) -> list[RecordedPath]:
    """Return the one path of a `descent`, or a path for each lane if it was made under `vmap`."""
    path = descent if isinstance(descent, Path) else descent.path
    if path is None:
        raise InputError(
            "This {type} has no path to draw. Make it with {record}.",
            code="path_not_recorded",
            type=type(descent).__name__,
            record=Option("record", True),
        )
    path = jax.tree.map(np.asarray, path)
    lanes_shape = path.mse.shape[:-1]
    # Under `jit` and `vmap`, a path is padded with its last point. Only a `Run` tells where the padding begins.
    length = np.asarray(descent.steps) + 1 if isinstance(descent, Run) else path.mse.shape[-1]
    lengths = np.broadcast_to(length, lanes_shape)

    def path_of(lane: tuple[int, ...]) -> RecordedPath:
        points = jax.tree.map(lambda leaf: leaf[lane][: lengths[lane]], path)
        lane_label = f"{label} {list(lane)}" if label and lanes_shape else label
        return RecordedPath(label=lane_label, params=points.params, mse=points.mse)

    return [path_of(lane) for lane in np.ndindex(lanes_shape)]


def is_before_blowing_up(mse: np.ndarray) -> np.ndarray:
    """Return for each point of a descent whether its `mse` is low enough that the view should hold it."""
    return drawable(mse) <= BLOWN_UP_GROWTH * drawable(mse[0])
