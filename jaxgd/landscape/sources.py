"""What users pass as the `source` of a picture of the MSE, and the `Landscape` that it stands for."""

from typing import TypeAlias

from numpy.typing import ArrayLike

from jaxgd.core.objective import Inputs, Model, Params
from jaxgd.errors import InputError
from jaxgd.landscape.base import Landscape
from jaxgd.landscape.of_fit import FitLandscape
from jaxgd.landscape.of_model import ModelLandscape
from jaxgd.results.fit import Fit

# A fit, or the arguments of `jaxgd.mse` as the tuple (model, params, x, y), in which `params` may be a `Run`.
FitOrModel: TypeAlias = Fit | tuple[Model, Params, Inputs, ArrayLike]


def landscape_of(source: FitOrModel) -> Landscape:
    """Return the landscape of a `source`, or raise `InputError` if it is none."""
    if isinstance(source, Fit):
        return FitLandscape(source)
    if isinstance(source, tuple | list) and len(source) == 4 and callable(source[0]):
        return ModelLandscape(*source)
    raise InputError(
        "This picture takes a Fit or a tuple (model, params, x, y), not a {type}.",
        code="not_a_landscape_source",
        type=type(source).__name__,
    )
