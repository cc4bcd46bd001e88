"""A curve's answer does not depend on the size or the order of its batch: not its minimum, its form or its doubts."""

import numpy as np
import pytest
from conftest import DECAY, decay

import jaxgd
from jaxgd.results.fit import internals

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")]

CURVES = 300
X = np.linspace(0, 10, 50)
INIT = {"a": 200, "tau": 1, "c": 50}
# Each descent stops within 1e-3 of a standard error of the minimum, perhaps on opposite sides of it.
WITHIN = 2e-3
# An ordinary curve, one that its model misses a bump in, one that runs off, and two more from further into the batch.
WATCHED = [0, 1, 2, 150, 299]


def decays():
    random = np.random.default_rng(7)
    a, tau, c = random.uniform([200, 1, 40], [400, 3, 100], (CURVES, 3)).T[..., None]
    means = decay(X, a, tau, c)
    means[1] += 150 * np.exp(-((X - 6) ** 2))
    means[2] = 400 - 10 * X - 1.5 * X**2
    return means + 8 * random.normal(size=means.shape)


def with_gaps(Y):
    missing = np.random.default_rng(8).random(Y.shape) < 0.15
    missing[1, ::2] = True  # so that no two of its rows are adjacent
    return np.where(missing, np.nan, Y)


def kinds_of_doubt(fit):
    return sorted(doubt.kind for doubt in internals(fit).estimate.doubts.get(0, ()))


def assert_same_answer(fit, alone):
    assert (fit.status, kinds_of_doubt(fit)) == (alone.status, kinds_of_doubt(alone))
    assert fit.rss == pytest.approx(alone.rss, rel=1e-3)
    for name, error in alone.stderr.items():
        assert abs(fit.params[name] - alone.params[name]) <= WITHIN * error + 1e-12, name


def assert_invariant(fit_curves, watched=WATCHED):
    """`fit_curves` fits the curves with the given numbers, in that order."""
    order = np.random.default_rng(9).permutation(CURVES)
    together, shuffled = fit_curves(np.arange(CURVES)), fit_curves(order)
    for curve in watched:
        alone = fit_curves(np.array([curve]))[0]
        among_three = fit_curves(np.array([40, curve, 41]))[1]
        for fit in among_three, together[curve], shuffled[int(np.argmax(order == curve))]:
            assert_same_answer(fit, alone)
    for position, curve in enumerate(order.tolist()):
        assert_same_answer(shuffled[position], together[curve])


STARTS = {"no guess": {}, "part of an init": {"init": {"tau": 1}}, "a whole init": {"init": INIT}}
OPTIONS = {
    "plain": {},
    "bounds": {"bounds": {"tau": (0.5, 2.5)}},
    "fixed": {"fixed": {"c": 70}},
    "ties": {"fixed": {"c": "a/4"}},
    "sigma": {"sigma": 8},
    "weights": {"weights": 1 + X / 5},
    "huber": {"loss": "huber"},
    "poisson": {"loss": "poisson"},
}


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_under_each_option(start, options):
    Y = np.round(decays())
    init = {name: value for name, value in start.get("init", {}).items() if name not in options.get("fixed", ())}
    assert_invariant(lambda curves: jaxgd.fit_many(DECAY, X, Y[curves], init=init or None, **options))


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
@pytest.mark.parametrize("model", [DECAY, decay], ids=["formula", "NumPy function"])
def test_with_gaps(model, start):
    Y = with_gaps(decays())
    assert_invariant(lambda curves: jaxgd.fit_many(model, X, Y[curves], **start))


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_with_groups_of_unequal_lengths_and_unsorted_rows(start):
    Y, rows = with_gaps(decays()), np.random.default_rng(10).permutation(len(X))

    def fit_groups(curves):
        table = {"run": np.arange(len(curves)).repeat(len(X)), "x": np.tile(X[rows], len(curves))}
        table["y"] = Y[curves][:, rows].ravel()
        kept = ~np.isnan(table["y"])
        return jaxgd.fit_many(DECAY, {name: column[kept] for name, column in table.items()}, by="run", **start)

    assert_invariant(fit_groups)


def test_a_gap_is_the_same_as_a_row_left_out():
    Y = with_gaps(decays())
    together = jaxgd.fit_many(DECAY, X, Y, init=INIT)
    for curve in WATCHED:
        present = ~np.isnan(Y[curve])
        assert_same_answer(together[curve], jaxgd.fit(DECAY, X[present], Y[curve, present], init=INIT))
    assert kinds_of_doubt(together[1])


@pytest.mark.parametrize("init", [None, {"ka": 0.6}], ids=["no guess", "a guess between the twins"])
def test_the_other_curves_do_not_choose_the_twin(init):
    """The guess is nearest the fast rate in most of the curves, and nearest the slow one in the first three."""
    random, t = np.random.default_rng(11), np.linspace(0.1, 20, 50)
    ka, ke = random.uniform([0.8, 0.05], [1.2, 0.1], (CURVES, 2)).T[..., None]
    ka[:3], ke[:3] = 4, 0.5
    Y = 2 * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)) + 0.005 * random.normal(size=(CURVES, 50))
    oral_dose = "ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))"
    assert_invariant(lambda curves: jaxgd.fit_many(oral_dose, t, Y[curves], init=init), watched=[0, 150])


def test_a_large_batch_finds_the_better_of_two_close_minima():
    """A stretched decay is mimicked by one with a negative power, which noise makes the better fit now and then."""
    random, t = np.random.default_rng(12), np.linspace(0.05, 10, 50)
    tau, power = random.uniform([2.5, 1], [5, 1.5], (CURVES, 2)).T[..., None]
    Y = np.exp(-((t / tau) ** power)) + 0.04 * random.normal(size=(CURVES, 50))
    stretched = "a*exp(-(x/tau)**n) + c"
    together = jaxgd.fit_many(stretched, t, Y)
    alone = [jaxgd.fit(stretched, t, y) for y in Y[:20]]
    assert any(fit.params["n"] < 0 for fit in alone)
    assert together.rss[:20] == pytest.approx([fit.rss for fit in alone], rel=1e-4)
