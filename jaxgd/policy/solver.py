"""What the policy needs of a way to fit: to descend, to search and to diagnose.

A solver holds one or more *fits*, which are numbered from zero. For curves that are fitted apart, a fit is one curve.
For a joint fit it is all of them. Starts and ends are `Solution`s, of which lane i belongs to the fit ``fits[i]``.
"""

import abc
from typing import NamedTuple

import numpy as np

from jaxgd.diagnostics.offsets import Offsets
from jaxgd.diagnostics.patterns import Patterns
from jaxgd.diagnostics.poles import Poles
from jaxgd.problem import Problem, Settings
from jaxgd.search.twins import Twins
from jaxgd.solve.free_parameters import FreeParameters
from jaxgd.solve.solution import Solution


class Shifted(NamedTuple):
    """Those of some fits whose inputs lie far from zero, with an offset subtracted from the inputs."""

    fits: np.ndarray
    offsets: Offsets
    solver: "Solver"  # of those fits alone, with no guess


class Solver(abc.ABC):
    """The three operations, and a few questions about their results.

    Attributes:
        problem: for what holds of the model, the data and the likelihood as a whole.
        parameters: those that the `params` of its solutions hold.
        fit_count: the number of fits.
        flags_suffice: whether an end with no `Flag` needs no further look.
        draws_starts: whether its search draws many starts at random, so that their counts mean something.
    """

    problem: Problem
    settings: Settings
    parameters: FreeParameters
    fit_count: int
    flags_suffice: bool
    draws_starts: bool

    @abc.abstractmethod
    def descend(self, starts: Solution, fits: np.ndarray, patient: bool = False) -> Solution:
        """Return the measured end of one local descent from each start, with the likelihood's scale estimated.

        A `patient` descent goes on from an earlier end, and is not broken off when it crawls.
        """

    @abc.abstractmethod
    def search(self, fits: np.ndarray, local: Solution | None = None) -> Solution:
        """Return the distinct minima from the starts in init and from a search, if the settings ask for one.

        They have a `fit_index`, `reached`, `steps` and `search`, and the poorer ones are measured. If `local` holds the
        judged ends from init, it searches in any case, and may leave out a fit for which it plainly found no better.
        """

    @abc.abstractmethod
    def diagnose(self, ends: Solution, starts: Solution, fits: np.ndarray) -> Solution:
        """Return `ends` with the verdict on each."""

    @abc.abstractmethod
    def first_starts(self) -> Solution:
        """Return a start for each fit, where init is whole or there is only one minimum."""

    @abc.abstractmethod
    def mse_at(self, points: Solution, fits: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the MSE at each of the `points`, with this `scale` of the likelihood."""

    @abc.abstractmethod
    def patterns(self, ends: Solution, fits: np.ndarray) -> Patterns:
        """Return the patterns that `ends` leave in the residuals."""

    @abc.abstractmethod
    def poles(self, ends: Solution, fits: np.ndarray) -> Poles:
        """Return the poles of the curves that `ends` give."""

    @abc.abstractmethod
    def may_have_strayed(self, ends: Solution, starts: Solution) -> np.ndarray:
        """Return a quick test of whether each end could have an equivalent form that is nearer its start."""

    @abc.abstractmethod
    def preferred_forms(self, points: Solution, fits: np.ndarray) -> tuple[Solution, Twins]:
        """Return as starts the forms of `points` that are nearest init or else most natural, and their twins."""

    @abc.abstractmethod
    def all_params(self, ends: Solution) -> np.ndarray:
        """Return all the free parameters of each lane. Those of a joint fit have an axis of curves too."""

    @abc.abstractmethod
    def shifted(self, fits: np.ndarray) -> Shifted | None:
        """Return those of the `fits` whose inputs lie far from zero, or None if there are none."""


def starts_to_draw(settings: Settings, init: np.ndarray) -> tuple[np.ndarray, int | None]:
    """Return which starts of a (fits, starts, p) `init` are whole, and how many more descents a search is to make.

    That number is zero if there is to be no search, and None if the search chooses it.
    """
    is_whole = ~np.isnan(init).any(axis=(0, 2))
    if settings.starts is not None:
        return is_whole, settings.starts - int(is_whole.sum())
    return is_whole, 0 if is_whole.all() else None
