"""Is a gradient derived by hand right? Three derivations for a line, against autodiff and finite differences."""

import jax
import numpy as np
from _common import START, USERS, VIEWS, begin, line

import jaxgd

figure, save = begin(__doc__, 11, 4.4)


def with_means(params, x, y):
    error = line(params, x) - y
    return 2 * np.mean(error * x), 2 * np.mean(error)


def with_sums(params, x, y):
    error = line(params, x) - y
    return np.sum(error * x), np.sum(error)


def with_x_forgotten(params, x, y):
    error = line(params, x) - y
    return 2 * np.mean(error), 2 * np.mean(error)


def mse(params):
    return jaxgd.mse(line, params, VIEWS, USERS)


def difference(name, ahead, behind):
    return (mse(START | {name: START[name] + ahead}) - mse(START | {name: START[name] - behind})) / (ahead + behind)


derivations = {"2·mean": with_means, "sum": with_sums, "x forgotten": with_x_forgotten}
exact = jax.grad(mse)(START)
gradients = {"autodiff": exact.values(), "differences": [difference(name, 1e-4, 1e-4) for name in START]}
gradients |= {name: hand(START, VIEWS, USERS) for name, hand in derivations.items()}
print(f"{'at a = 1, b = 1':16}{'∂MSE/∂a':>16}{'∂MSE/∂b':>12}")
for name, (by_a, by_b) in gradients.items():
    print(f"{name:16}{by_a:16.3f}{by_b:12.3f}")
for name, hand in derivations.items():
    print(f"{name}: {jaxgd.check_gradient(hand, line, START, VIEWS, USERS)}")

left, right = figure.subplots(1, 2)
slopes = np.linspace(0, 1.2, 13)
for name, hand in derivations.items():
    left.plot(slopes, [hand(START | {"a": a}, VIEWS, USERS)[0] for a in slopes], label=name)
left.plot(slopes, [jax.grad(mse)(START | {"a": a})["a"] for a in slopes], "ko", markersize=4, label="autodiff")
left.set(xlabel="a", ylabel="∂MSE/∂a", title="Only one derivation follows autodiff")
left.legend()

steps = np.geomspace(1e-14, 1, 57)
for name, behind in {"forward": 0, "central": 1}.items():
    errors = np.abs([difference("a", step, behind * step) / exact["a"] - 1 for step in steps])
    right.loglog(steps, np.where(errors > 0, errors, np.nan), ".", label=f"{name} difference")
right.set(xlabel="step in a", ylabel="relative error of ∂MSE/∂a", title="A finite difference depends on its step")
right.legend()
save()
