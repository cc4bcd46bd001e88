"""Why does the slope's sign give the direction to move in, and must the parameters move together?"""

import jax
import numpy as np
import optax
from _common import USERS, VIEWS, begin, line

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 13, 4.4)
*slices, both = figure.subplots(1, 3)

x, y = VIEWS / 1000, USERS / 1000
start, RATE, STEPS = {"a": 1.0, "b": -1.0}, 0.2, 60
value_and_slopes = jax.jit(jax.value_and_grad(lambda params: jaxgd.mse(line, params, x, y)))

for ax, name, values in zip(slices, "ab", [(0.4, 1.6), (-1.3, 0.0)], strict=True):
    plot.section((line, start, x, y), name, ax=ax, ranges={name: (values[0] - 0.4, values[1] + 0.4)})
    for value in values:
        height, slopes = value_and_slopes(start | {name: value})
        slope, way = slopes[name], "decrease" if slopes[name] > 0 else "increase"
        after = value_and_slopes(start | {name: value - 0.01 * slope})[0]
        print(f"At {name} = {value:g} the slope is {slope:+.4f}, so {way} {name}: MSE {height:.4f} to {after:.4f}")
        near = np.array([-0.25, 0, 0.25])
        (tangent,) = ax.plot(
            value + near, height + slope * near, "o-", markevery=[1], label=f"slope {slope:+.2f}: {way}"
        )
        arrow = {"arrowstyle": "->", "color": tangent.get_color(), "linewidth": 1.5}
        ax.annotate("", (value - 0.3 * np.sign(slope), height), (value, height), arrowprops=arrow)
    other = "b" if name == "a" else "a"
    ax.set_title(f"The MSE against {name}, at {other} = {start[other]:g}")
    ax.legend(loc="upper center")


def one_after_the_other():
    """Each step moves a single parameter, so b's slope is taken where a has already moved."""

    def update(slopes, count, params=None):
        return {name: -RATE * slopes[name] * (count % 2 == turn) for turn, name in enumerate("ab")}, count + 1

    return optax.GradientTransformation(lambda params: np.int32(0), update)


runs = {
    "together": jaxgd.descend(line, start, x, y, optax.sgd(RATE), max_steps=STEPS, record=True),
    "one after the other": jaxgd.descend(line, start, x, y, one_after_the_other(), max_steps=2 * STEPS, record=True),
}
for (name, run), first in zip(runs.items(), (1, 2), strict=True):
    a, b = run.path.params["a"], run.path.params["b"]
    print(f"{name}: first update to ({a[first]:.4f}, {b[first]:.4f}), ends at ({a[-1]:.4f}, {b[-1]:.4f})")
plot.contours((line, runs["together"], x, y), ax=both, paths=runs).set_title("Only a joint step follows the gradient")
save()
