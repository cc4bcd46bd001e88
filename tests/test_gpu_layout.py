"""A GPU's layout, run on the CPU: its answers, what it would send and launch, and that it lowers for CUDA."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import DECAY, LINE, decay

import jaxgd
from jaxgd.backend.devices import Devices

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")]

X = np.linspace(0, 10, 30)
INIT = {"a": 2, "tau": 1.5, "c": 0.5}


class StandIn(Devices):
    """A CPU that says it is none, so that it gets a GPU's layout. It lowers each program for CUDA, and keeps count."""

    counts = collections.Counter()

    def compile(self, jitted, shapes):
        jitted.trace(*shapes).lower(lowering_platforms=("cuda",))
        program = super().compile(jitted, shapes)

        def counted(*arguments):
            self.counts.update(calls=1, lanes=len(arguments[0]), bytes=bytes_on_host(arguments))
            return program(*arguments)

        return counted

    def put(self, arrays, placement):
        self.counts.update(bytes=bytes_on_host(arrays))
        return super().put(arrays, placement)


def bytes_on_host(arrays):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("JAXGD_CACHE", "0")
    StandIn.counts.clear()
    return StandIn(tuple(jax.devices("cpu")[:1]), "stand-in", on_cpu=False)


def curves(count, x=X):
    return decay(x, 3, 2, 1) + 0.05 * np.random.default_rng(0).normal(size=(count, len(x)))


WORK = {
    "a search": lambda **on: jaxgd.fit_many(DECAY, X, curves(3), **on)[2],
    "counts": lambda **on: jaxgd.fit(DECAY, X, np.round(20 * curves(1)[0]), init=INIT, loss="poisson", **on),
    "QR": lambda **on: jaxgd.fit(LINE, X + 1e7, 2 * X + curves(1)[0], **on),
    "an optimizer": lambda **on: jaxgd.fit(LINE, X, X + curves(1)[0], optimizer=optax.adam(0.1), max_steps=9, **on),
    "a function": lambda **on: jaxgd.fit(lambda x, a, b: a * jnp.cumsum(x) + b, X, curves(1)[0], **on),
    "a joint fit": lambda **on: jaxgd.fit_many(DECAY, X, curves(3), init=INIT, shared="tau", **on)[1],
}


@pytest.mark.parametrize("work", WORK)
def test_each_kind_of_work_lowers_for_cuda_and_agrees_with_the_cpu(work, gpu):
    found, usual = WORK[work](device=gpu), WORK[work](device="cpu")
    assert gpu.counts["calls"] and found.device == "stand-in" and found.status == usual.status
    assert found.params == pytest.approx(usual.params, rel=1e-4)
    np.testing.assert_allclose(found.interval(), usual.interval(), rtol=1e-4)


def test_a_batch_and_its_straggler_run_as_few_lanes(gpu):
    Y = curves(20_000)
    Y[77] = 30 - X - X**2 / 50  # no decay bends this way, so its descent goes on and on
    fits = jaxgd.fit_many(DECAY, X, Y, init=INIT, starts=1, device=gpu)
    assert fits.steps[77] > 25 and fits.converged.sum() >= 19_999
    assert gpu.counts["lanes"] < 2 * len(Y)


@pytest.mark.parametrize(("count", "rows"), [(250, 250), (1, 130_000)])
def test_a_robust_fit_uploads_its_rows_about_once(count, rows, gpu):
    x = np.linspace(0, 10, rows)
    Y = curves(count, x)
    fits = jaxgd.fit_many(DECAY, x, Y, init=INIT, loss="huber", device=gpu)
    # x, y and the weights once, and a lone curve's x again for each round of the scale.
    assert fits.converged.all() and gpu.counts["bytes"] < (4.5 if count > 1 else 8) * Y.nbytes


def test_predictions_use_the_fits_device_in_few_calls(gpu):
    fit = jaxgd.fit(DECAY, X, curves(1)[0], init=INIT, device=gpu)
    x, before = np.linspace(0, 10, 10_000_000), gpu.counts["calls"]
    np.testing.assert_allclose(fit.predict(x)[::999], decay(x[::999], **fit.params))
    assert 0 < gpu.counts["calls"] - before <= 3
    fit.interval(x)
    assert 3 < gpu.counts["calls"] - before <= 9


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")
def test_only_large_work_goes_to_a_gpu():
    assert jaxgd.fit(DECAY, X, curves(1)[0], init=INIT).device == "CPU"
    assert jaxgd.fit_many(DECAY, X, curves(20_000), init=INIT)[0].device != "CPU"
