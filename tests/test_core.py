"""The loop, its step rules, and how it composes with JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgd
from jaxgd import InputError, Status

pytestmark = pytest.mark.usefixtures("float64")
ONES = {"a": 1, "b": 1}


def line(params, x):
    return params["a"] * x + params["b"]


def decay(params, x):
    return params["a"] * jnp.exp(-params["b"] * x)


def hand_tuned():
    return optax.multi_transform({"a": optax.sgd(2e-7), "b": optax.sgd(2e-3)}, {"a": "a", "b": "b"})


def test_mse_is_the_mean_of_the_squared_residuals(blog):
    x, y = blog
    assert jaxgd.mse(line, {"a": 0.5, "b": 3.0}, x, y) == pytest.approx(np.mean((0.5 * x + 3 - y) ** 2))


def test_a_column_of_observations_is_not_broadcast(blog):
    x, y = blog
    assert jaxgd.mse(line, ONES, x, y[:, None]) == pytest.approx(np.mean((x + 1 - y) ** 2))
    with pytest.raises(InputError, match="shape"):
        jaxgd.mse(line, ONES, x, y[:-1])


def test_plain_descent_follows_the_loop_written_in_numpy(blog):
    x, y = blog
    a, b, points = 1.0, 1.0, [(1.0, 1.0)]
    while True:
        slope = 2 * np.mean((a * x + b - y) * x), 2 * np.mean(a * x + b - y)
        a, b = a - 2e-7 * slope[0], b - 2e-3 * slope[1]
        points.append((a, b))
        if max(map(abs, slope)) < 0.1:
            break
    run = jaxgd.descend(line, ONES, x, y, hand_tuned(), gtol=0.1, record=True)
    assert run.converged and run.steps == len(points) - 1 == 5950
    np.testing.assert_allclose(np.column_stack([run.path.params["a"], run.path.params["b"]]), points, rtol=1e-9)
    np.testing.assert_allclose([run.gradient["a"], run.gradient["b"]], slope, rtol=1e-6)


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs(), hand_tuned()], ids=["default", "lbfgs", "rates"])
def test_each_rule_stops_by_itself_at_the_closed_form(blog, optimizer):
    run = jaxgd.descend(line, ONES, *blog, optimizer)
    assert run.status == Status.CONVERGED
    np.testing.assert_allclose([run.params["a"], run.params["b"]], np.polyfit(*blog, 1), rtol=1e-8)


def test_divergence_keeps_the_last_finite_point(blog):
    run = jaxgd.descend(line, ONES, *blog, optax.sgd(1e-3))
    assert run.status == Status.DIVERGED and not run.converged
    assert np.isfinite([run.params["a"], run.params["b"], run.mse]).all()


def test_a_resumed_descent_is_the_same_descent(blog):
    def run(steps, state=None):
        return jaxgd.descend(line, ONES, *blog, optax.adam(0.1), max_steps=steps, state=state)

    first = run(30)
    second = run(20, first.state)
    assert first.status == Status.OUT_OF_STEPS and second.steps == 50
    assert second.params == run(50).params


@pytest.mark.parametrize("count", [3, 300])
def test_under_vmap_each_start_has_its_own_steps_and_status(blog, count):
    x, y = blog[0] / 1000, blog[1] / 1000
    rates = np.resize([0.05, 0.2, 5.0], count)

    def run(rate):
        return jaxgd.descend(line, ONES, x, y, optax.sgd(rate), gtol=1e-9, max_steps=1000, record=True)

    runs = jax.jit(jax.vmap(run))(rates)
    assert runs.status[-3:].tolist() == [Status.CONVERGED, Status.CONVERGED, Status.DIVERGED]
    for lane in (-3, -2, -1):
        alone = run(rates[lane])
        assert runs.steps[lane] == alone.steps
        np.testing.assert_allclose(runs.path.mse[lane, : alone.steps + 1], alone.path.mse, rtol=1e-9)
        assert runs.path.mse[lane, -1] == runs.mse[lane]


def test_it_computes_in_the_callers_precision_and_promotes_integers(blog):
    with jax.enable_x64(False):
        run = jaxgd.descend(line, ONES, blog[0].astype(int), blog[1].astype(int))
        assert run.params["a"].dtype == np.float32 and run.converged
        assert run.params["a"] == pytest.approx(0.617436916, rel=1e-5)


def test_the_default_rule_keeps_its_digits_on_timestamps():
    x = 1.7e9 + np.arange(8.0)
    run = jaxgd.descend(line, ONES, x, 3 * (x - x[0]) + np.resize([0.1, -0.1], 8))
    assert run.params["a"] == pytest.approx(
        np.polyfit(x - x[0], 3 * (x - x[0]) + np.resize([0.1, -0.1], 8), 1)[0], 1e-6
    )


def test_a_wave_on_a_million_rows():
    x = np.linspace(0, 3, 10**6)
    assert jaxgd.descend(lambda w, x: jnp.sin(w * x), 1.1, x, np.sin(x)).params == pytest.approx(1)


def test_a_changed_global_gives_the_new_answer(blog):
    x, y = blog
    for offset in (0.0, 100.0):
        run = jaxgd.descend(lambda p, x: p["a"] * x + p["b"] + offset, ONES, x, y)  # noqa: B023
        assert run.params["b"] == pytest.approx(np.polyfit(x, y, 1)[1] - offset)


def test_a_fresh_lambda_or_rate_does_not_compile_again(blog, compilations):
    def run(rate):
        return jaxgd.descend(
            lambda p, x: p["a"] * x + p["b"], {"a": rate, "b": 0.0}, *blog, optax.sgd(rate), max_steps=3
        )

    slow = run(1e-9)
    compilations.clear()
    assert float(run(1e-7).mse) < float(slow.mse)
    assert not compilations


def test_a_path_that_cannot_fit_in_memory_is_refused(blog):
    def run(a):
        return jaxgd.descend(line, {"a": a, "b": 0.0}, *blog, optax.sgd(1e-7), max_steps=10**7, record=True)

    with pytest.raises(InputError, match="GB"):
        jax.vmap(run)(np.ones(100_000))


@pytest.mark.slow
def test_the_gradient_of_a_fitted_slope_is_the_closed_form(blog):
    x, y = blog
    centred = x - x.mean()
    slope = jax.grad(lambda y: jaxgd.descend(line, ONES, x, y).params["a"])
    np.testing.assert_allclose(slope(y), centred / np.sum(centred**2), rtol=1e-8)
    np.testing.assert_allclose(jax.jit(jax.vmap(slope))(np.stack([y, 2 * y]))[1], slope(y), rtol=1e-8)


@pytest.mark.slow
def test_gradients_reach_the_data_and_closed_over_values_of_a_nonlinear_model(random):
    x = np.linspace(0, 3, 20)
    y = 2 * np.exp(-x) + 0.2 * random.normal(size=20)

    @jax.jit
    def answer(knobs):
        run = jaxgd.descend(lambda p, x: decay(p, x) + knobs[0], ONES, x * knobs[1], y * knobs[2])
        return run.params["b"] + run.mse

    knobs = np.array([0.1, 1.2, 0.9])
    differences = [(answer(knobs + step) - answer(knobs - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(jax.grad(answer)(knobs), differences, rtol=1e-6)


def test_minibatches_are_judged_on_all_the_data(random):
    x = random.normal(size=203)

    def run(y, seed, **options):
        return jaxgd.descend(line, ONES, x, y, optax.sgd(0.05), batch_size=20, key=jax.random.key(seed), **options)

    exact = run(3 * x - 2, 0, gtol=1e-8)
    assert exact.converged and exact.params["a"] == pytest.approx(3)
    noisy = 3 * x - 2 + random.normal(size=203)
    one, again, other = (run(noisy, seed, gtol=1e-8, max_steps=205) for seed in (0, 0, 1))
    assert one.status == Status.OUT_OF_STEPS and one.steps == 205
    assert one.mse == pytest.approx(jaxgd.mse(line, one.params, x, noisy))
    assert one.params == again.params != other.params
    with pytest.raises(InputError, match="key"):
        jaxgd.descend(line, ONES, x, noisy, batch_size=20)


@pytest.mark.slow
def test_with_many_parameters_the_default_is_lbfgs_and_gradients_still_pass(random):
    x, y = random.normal(size=(1500, 600)), random.normal(size=1500)

    def total(y):
        run = jaxgd.descend(lambda w, x: x @ w, np.zeros(600), x, y)
        return run.params.sum(), run

    gradient, run = jax.grad(total, has_aux=True)(y)
    inverse = np.linalg.pinv(x)
    assert run.rule == "L-BFGS" and run.converged
    np.testing.assert_allclose(run.params, inverse @ y, atol=1e-8)
    np.testing.assert_allclose(gradient, inverse.sum(axis=0), atol=1e-8)


def by_hand(factor_a=1.0, factor_b=1.0):
    def gradient(params, x, y):
        error = params["a"] * x + params["b"] - y
        return {"a": factor_a * 2 * np.mean(error * x), "b": factor_b * 2 * np.mean(error)}

    return gradient


@pytest.mark.parametrize(
    ("hand", "wrong", "words"),
    [
        (by_hand(), (), "matches"),
        (lambda p, x, y: tuple(by_hand()(p, x, y).values()), (), "matches"),
        (by_hand(4, 4), ("a", "b"), "constant factor of 4, as when the 2/m"),
        (by_hand(1, -1), ("b",), "wrong sign"),
        (lambda p, x, y: by_hand(p["a"])(p, x, y), ("a",), "a is wrong"),  # invisible at a = 1
    ],
)
def test_check_gradient_names_the_fault(blog, hand, wrong, words):
    check = jaxgd.check_gradient(hand, line, ONES, *blog)
    assert (check.ok, check.wrong) == (not wrong, wrong)
    assert words in check.message


UNIT = np.linspace(-1, 1, 32)
NOISY = 2 * UNIT + 1 + 0.1 * np.sin(40 * UNIT**2)
BEST = dict(zip("ab", np.polyfit(UNIT, NOISY, 1), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "arrives"),
    [
        (optax.MultiSteps(optax.sgd(0.1), 8), True),
        (optax.chain(optax.sgd(0.02), optax.apply_every(10)), True),
        (optax.sgd(optax.linear_schedule(0, 0.1, 50, transition_begin=10)), True),
        (optax.sgd(optax.linear_schedule(0.1, 0, 30)), False),
        (optax.multi_transform({"a": optax.set_to_zero(), "b": optax.sgd(0.1)}, {"a": "a", "b": "b"}), False),
    ],
    ids=["accumulating", "every tenth", "delayed", "spent", "frozen"],
)
def test_an_optimizer_that_idles_converges_only_at_the_minimum(optimizer, arrives):
    run = jaxgd.descend(line, ONES, UNIT, NOISY, optimizer, max_steps=5000)
    assert run.converged == arrives == (run.params == pytest.approx(BEST, rel=1e-5))


def test_a_rate_of_zero_converges_only_from_the_minimum_in_any_units():
    def run(a):
        return jaxgd.descend(line, {"a": a * 1e12, "b": BEST["b"]}, UNIT / 1e12, NOISY, optax.sgd(0.0), max_steps=50)

    assert jax.vmap(run)(BEST["a"] * np.array([1, 1.001])).converged.tolist() == [True, False]


def test_fit_waits_for_an_optimizer_that_idles():
    fit = jaxgd.fit("a*x + b", UNIT, NOISY, init=ONES, optimizer=optax.MultiSteps(optax.sgd(0.1), 8))
    assert fit.converged and fit.params == pytest.approx(BEST, rel=1e-5)


def test_resumed_minibatches_start_the_default_rate_afresh():
    run = None
    for _ in range(8):
        options = {"batch_size": 8, "key": jax.random.key(0), "max_steps": 100, "state": run and run.state}
        run = jaxgd.descend(line, ONES, UNIT, NOISY, **options)
    assert run.steps == 800 and run.params == pytest.approx(BEST, rel=0.02)


def test_a_run_cut_short_has_no_gradient_and_spoils_no_other_lane():
    def runs(y, rates):
        run = jax.vmap(lambda rate: jaxgd.descend(line, ONES, UNIT, y, optax.sgd(rate), max_steps=300))(rates)
        return jnp.stack([run.params["a"], run.mse, run.gradient["a"]])

    arguments = NOISY, np.array([0.3, 1e-4])
    by_y, by_rate = jax.jit(jax.jacrev(runs, (0, 1)))(*arguments)
    np.testing.assert_allclose(by_y[0, 0], UNIT / np.sum(UNIT**2))
    np.testing.assert_allclose(by_y[1, 0], 2 * (NOISY - line(BEST, UNIT)) / len(UNIT))
    assert not by_rate[:2, 0].any()
    assert np.isnan(by_y[:, 1]).all() and np.isnan(by_rate[:, 1, 1]).all() and np.isnan(by_y[2]).all()
    np.testing.assert_allclose(jax.jit(jax.jacfwd(runs))(*arguments), by_y)


def test_complex_residuals_count_by_their_squared_size():
    x, y = np.exp(2j * UNIT), NOISY + 1j * UNIT**3
    design = np.column_stack([np.r_[x.real, x.imag], np.repeat([1, 0], 32)])
    best, [rss], *_ = np.linalg.lstsq(design, np.r_[y.real, y.imag])
    run = jaxgd.descend(line, ONES, x, y)
    np.testing.assert_allclose([run.params["a"], run.params["b"], run.mse], [*best, rss / 32])
    assert jaxgd.mse(line, ONES, x, y) == pytest.approx(np.mean(abs(x + 1 - y) ** 2))

    def hand(params, x, y):
        error = np.conj(line(params, x) - y)
        return 2 * np.mean(error * x).real, 2 * np.mean(error).real

    assert jaxgd.check_gradient(hand, line, ONES, x, y)
    with pytest.raises(InputError, match="must be real"):
        jaxgd.descend(line, {"a": 1j, "b": 0}, x, y)


@pytest.mark.parametrize(
    "optimizer", [optax.contrib.sophia(0.01), optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True)]
)
def test_an_optimizer_that_asks_for_the_objective_gets_it(optimizer):
    assert jaxgd.descend(line, ONES, UNIT, NOISY, optimizer, max_steps=2000).params == pytest.approx(BEST, rel=0.02)


@pytest.mark.parametrize(
    ("optimizer", "need"),
    [
        (optax.lookahead(optax.sgd(0.1), 5, 0.5), "slow copy"),
        (optax.contrib.dpsgd(0.1, 1.0, 0.1, 0), "each row"),
        (optax.GradientTransformationExtraArgs(lambda _: (), lambda *_, fisher, **__: ()), "fisher"),
    ],
)
def test_an_optimizer_that_needs_more_is_refused_with_its_need(optimizer, need):
    with pytest.raises(InputError, match=need):
        jaxgd.descend(line, ONES, UNIT, NOISY, optimizer)


@pytest.mark.slow
@pytest.mark.parametrize("setting", [lambda: jax.debug_nans(True), lambda: jax.set_mesh(jax.make_mesh((1,), ("d",)))])
def test_the_callers_jax_settings_do_not_matter(setting):
    with setting():
        assert jaxgd.descend(line, ONES, UNIT, NOISY).params == pytest.approx(BEST)
