"""A GPU's layout, run on the CPU: its answers, what it would send and launch, and that it lowers for CUDA."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import DECAY, LINE, decay

import jaxgd
from jaxgd.backend import devices
from jaxgd.runtime import compiling, runner

pytestmark = pytest.mark.filterwarnings("ignore::jaxgd.FitWarning")

X = np.linspace(0, 10, 30)
INIT = {"a": 2, "tau": 1.5, "c": 0.5}


class Gpu:
    """Stands in for the device "gpu", and keeps count."""

    def __init__(self, monkeypatch):
        self.place = devices.Devices(tuple(jax.devices("cpu")[:1]), "stand-in", on_cpu=False)
        named, make, put, run = devices._named, compiling._make, jax.device_put, runner._call

        def lowered_for_cuda(recipe):
            if recipe.devices != self.place:
                return make(recipe)
            with devices.own_settings():
                shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), recipe.arguments)
                compiling.staged(recipe).trace(*shapes).lower(lowering_platforms=("cuda",))
            program = make(recipe)
            return lambda *arguments: self.launch(program, arguments)

        def counted_put(arrays, *arguments, **options):
            self.send(arrays)
            return put(arrays, *arguments, **options)

        def counted_run(problem, program, layout, *arguments):
            self.lanes.append(layout.width if layout.mapped else len(arguments[-1]))
            return run(problem, program, layout, *arguments)

        monkeypatch.setattr(devices, "_named", lambda name: self.place if name == "gpu" else named(name))
        monkeypatch.setattr(compiling, "_make", lowered_for_cuda)
        monkeypatch.setattr(jax, "device_put", counted_put)
        monkeypatch.setattr(runner, "_call", counted_run)

    def send(self, arrays):
        self.sent += sum(leaf.nbytes for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray))

    def launch(self, program, arguments):
        self.calls += 1
        self.send(arguments)
        return program(*arguments)


@pytest.fixture(scope="module")
def installed():
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield Gpu(monkeypatch)


@pytest.fixture
def gpu(installed):
    installed.lanes, installed.calls, installed.sent = [], 0, 0
    return installed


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
    found, usual = WORK[work](device="gpu"), WORK[work](device="cpu")
    assert gpu.calls and found.device == "stand-in" and found.status == usual.status
    assert found.params == pytest.approx(usual.params, rel=1e-4)
    np.testing.assert_allclose(found.interval(), usual.interval(), rtol=1e-4)


def test_a_batch_and_its_straggler_run_as_few_lanes(gpu):
    Y = curves(20_000)
    Y[77] = 30 - X - X**2 / 50  # no decay bends this way, so its descent goes on and on
    fits = jaxgd.fit_many(DECAY, X, Y, init=INIT, starts=1, device="gpu")
    assert fits.steps[77] > 25 and fits.converged.sum() >= 19_999
    assert sum(gpu.lanes) < 2 * len(Y)


@pytest.mark.parametrize(("count", "rows"), [(250, 250), (1, 130_000)])
def test_a_robust_fit_uploads_its_rows_about_once(count, rows, gpu):
    x = np.linspace(0, 10, rows)
    Y = curves(count, x)
    fits = jaxgd.fit_many(DECAY, x, Y, init=INIT, loss="huber", device="gpu")
    # x, y and the weights once, and a lone curve's x again for each round of the scale.
    assert fits.converged.all() and gpu.sent < (4.5 if count > 1 else 8) * Y.nbytes


def test_predictions_use_the_fits_device_in_few_calls(gpu):
    fit = jaxgd.fit(DECAY, X, curves(1)[0], init=INIT, device="gpu")
    x, before = np.linspace(0, 10, 10_000_000), gpu.calls
    np.testing.assert_allclose(fit.predict(x)[::999], decay(x[::999], **fit.params))
    assert 0 < gpu.calls - before <= 3
    fit.interval(x)
    assert 3 < gpu.calls - before <= 9


def test_where_there_is_a_gpu_only_large_work_goes_to_it(gpu, monkeypatch):
    named = devices._named
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "_named", lambda name: named(name or "gpu"))
    monkeypatch.setattr(devices, "_small", devices._small.__wrapped__)
    assert jaxgd.fit(DECAY, X, curves(1)[0], init=INIT).device == "CPU" and not gpu.calls
    assert jaxgd.fit_many(DECAY, X, curves(20_000), init=INIT)[0].device == "stand-in"
