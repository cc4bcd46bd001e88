"""`Fitted`: an estimate together with its model and its data. It is the inside of a `Fit` or a `Fits`.

Predictions, bands, intervals, pictures and saved fits are all made from it. Users never see it: code in the package
gets it from `jaxgd.results.fit.internals`.
"""

import functools
from typing import Any

import numpy as np

from jaxgd.backend import devices
from jaxgd.data.arrays import Data
from jaxgd.data.restore import restored_model
from jaxgd.diagnostics.doubts import Kind
from jaxgd.errors import InputError
from jaxgd.inference.data_summary import data_summary, degeneracies, noise_levels, with_twins
from jaxgd.inference.estimate import DataSummary, Estimate
from jaxgd.inference.identifiability import Degeneracy
from jaxgd.inference.model_and_data import Columns, JointCurve, ModelAndData
from jaxgd.inference.new_noise import NoiseLevels
from jaxgd.model.model import Model, tied
from jaxgd.model.python.flattening import Flattening
from jaxgd.model.python.function import Function
from jaxgd.problem import Problem
from jaxgd.runtime.evaluate import evaluate, standard_errors


class Fitted:
    """The fit of one curve or of many.

    Attributes:
        estimate: the numbers. It is replaced only to add an answer to `Estimate.asked`.
        model_and_data: what was fitted.
    """

    def __init__(self, estimate: Estimate, model_and_data: ModelAndData) -> None:
        self.estimate = estimate
        self.model_and_data = model_and_data

    @classmethod
    def without_data(cls, estimate: Estimate, function: Any = None) -> "Fitted":
        """Return a loaded fit. Its model is rebuilt from the formula, or is the user's `function` if that is given."""
        metadata = estimate.metadata
        model = restored_model(metadata.description, metadata.parameters, function, metadata.has_numerical_derivatives)
        return cls(estimate, ModelAndData(model, parts=[]))

    def of_curve(self, index: int) -> "Fitted":
        """Return the fit of one curve of a batch, without the warnings that concern the batch as a whole."""
        metadata = self.estimate.metadata
        estimate = self.estimate[index : index + 1].changed(metadata=metadata._replace(warnings=()))
        whole = JointCurve(self.estimate, self.model_and_data, index) if metadata.joint else None
        return Fitted(estimate, self.model_and_data.of(index)._replace(whole=whole))

    # What is computed from the data on first use: see `jaxgd.inference.data_summary`

    @functools.cached_property
    def twins(self) -> np.ndarray:
        """(curves, twins, p): the other values of the free parameters that give the same curve, padded with NaN."""
        twins = with_twins(self.estimate, self.model_and_data).twins
        assert twins is not None
        return twins

    @functools.cached_property
    def data_summary(self) -> DataSummary:
        """The ranges and the digests of each curve's rows."""
        return data_summary(self.estimate, self.model_and_data)

    @functools.cached_property
    def noise_levels(self) -> dict[int, NoiseLevels] | None:
        """How the noise changes along each curve whose rows differ in weight, or None if a saved fit does not say."""
        return noise_levels(self.estimate, self.model_and_data)

    @functools.cached_property
    def degeneracies(self) -> dict[int, Degeneracy]:
        """How the parameters can move at no cost, for each curve whose data determine only some directions."""
        return degeneracies(self.estimate, self.model_and_data)

    # The model and the rows. These are for the fit of one curve

    @property
    def params(self) -> dict[str, Any]:
        """A copy of the values of all the parameters, by name."""
        return self.estimate.metadata.parameters.named(self.estimate.values[0])

    @property
    def problem(self) -> Problem | None:
        """The problem that was solved, or None if the fit was loaded or its curve could not be fitted."""
        parts = self.model_and_data.parts
        return parts[0].problem if parts else None

    @property
    def flattening(self) -> Flattening | None:
        """How x and y lie in the rows, if y is complex, has several outputs or is an image, or x is a tuple."""
        return getattr(self.model_and_data.model, "flattening", None)

    def rows(self, remedy: str = "Pass the x or the table to predict for.") -> Data:
        """Return the rows that the model was given, with no axis of curves. Those not fitted have a y of NaN.

        Raises:
            InputError: with the cause if the curve could not be fitted, or ending with `remedy` if the fit was loaded.
        """
        if self.problem is None:
            for doubt in self.estimate.doubts.get(0, ()):
                if doubt.kind == Kind.UNUSABLE:
                    raise InputError(doubt.message)
            raise InputError("A loaded fit does not hold its data. {remedy}", code="fit_has_no_data", remedy=remedy)
        return self.problem.data.uncorrelated().map(lambda array: array[0])

    def model_for(self, columns: Columns, function: Function | None = None) -> Model:
        """Return the model that was fitted if it can take these `columns`, and otherwise one that is traced for them.

        `function` is the user's function bound to new data, if the columns were flattened from such data.
        """
        parameters = self.estimate.metadata.parameters
        problem = self.problem
        row_count = len(columns[0])
        widths = tuple(column.shape[1:] for column in columns)
        if problem is not None:
            same_widths = widths == tuple(column.shape[2:] for column in problem.data.columns)
            same_rows = function is None and row_count == problem.data.y.shape[1]
            if same_widths and (problem.model.row_wise or same_rows):
                return problem.model
        make_model = self.model_and_data.model if function is None else function
        model = make_model(parameters.shapes, parameters.fixed, row_count, widths)
        return tied(model, parameters.ties) if parameters.ties else model

    def model_at(
        self,
        columns: Columns,
        values: np.ndarray | None = None,
        factor: np.ndarray | None = None,
        *,
        function: Function | None = None,
    ) -> np.ndarray:
        """Return the (rows,) values of the compiled model at `columns`.

        Args:
            values: a vector of all the parameters, to use in place of the fitted ones.
            factor: (p, p), a factor F of a covariance FᵀF. If it is given, the result is the model's standard errors.
            function: as for `model_for`.
        """
        model = self.model_for(columns, function)
        batch_values = self.estimate.values if values is None else values[None]
        batch_columns = [column[None] for column in columns]
        chosen_devices = self.problem.devices if self.problem else devices.choose(None, len(columns[0]))
        if factor is None:
            return evaluate(model, batch_values, batch_columns, chosen_devices)[0]
        batch_factor = factor.reshape(1, *factor.shape[-2:])
        return standard_errors(model, batch_values, batch_columns, chosen_devices, batch_factor)[0]
