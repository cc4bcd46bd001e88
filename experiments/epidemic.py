"""Can an outbreak's rates be read from its case counts, with the SIR equations as the model and no starting guess?"""

import jax.numpy as jnp
import numpy as np
from _common import begin
from jax.experimental.ode import odeint

import jaxgd

TRUE = {"infection": 0.9, "recovery": 0.25, "first": 4.0}
PEOPLE = 1000


def outbreak(day, infection, recovery, first):
    """How many are ill and how many have recovered, as two columns. The first day is the start."""

    def change(state, _):
        ill, recovered = state
        return jnp.stack([infection * ill * (1 - (ill + recovered) / PEOPLE) - recovery * ill, recovery * ill])

    return odeint(change, jnp.stack([first, 0.0]), day)


figure, save = begin(__doc__, 7, 4.2)
days = np.arange(31.0)
counts = np.asarray(outbreak(days, **TRUE)) + np.random.default_rng(0).normal(0, 15, (len(days), 2))

fit = jaxgd.fit(outbreak, days, counts, bounds=dict.fromkeys(TRUE, (0, None)))
for name, value in TRUE.items():
    print(f"{name}: {fit.params[name]:.5f} ± {fit.stderr[name]:.5f}, true {value}")

ax, fine = figure.subplots(), np.linspace(0, 30, 200)
curves, (low, high) = fit.predict(fine), fit.interval(fine)
for column, label in enumerate(["ill", "recovered"]):
    (dots,) = ax.plot(days, counts[:, column], "o", markersize=4, label=label)
    ax.plot(fine, curves[:, column], color=dots.get_color())
    ax.fill_between(fine, low[:, column], high[:, column], color=dots.get_color(), alpha=0.25, linewidth=0)
ax.set(xlabel="day", ylabel="people", title="The fitted SIR model, with 95% confidence bands")
ax.legend()
save()
