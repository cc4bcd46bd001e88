"""How many steps does gradient descent take to fit a line to a blog's traffic, and does it reach the right line?"""

import numpy as np
from _common import BLOG, RATES, START, USERS, VIEWS, begin

import jaxgd
from jaxgd import plot

figure, save = begin(__doc__, 13, 7.6)

FORMULA = "users ~ a*views + b"
by_hand = jaxgd.fit(FORMULA, BLOG, init=START, learning_rate=RATES, gtol=0.1, record=True)
default = jaxgd.fit(FORMULA, BLOG, init=START, record=True)
a = np.cov(VIEWS, USERS)[0, 1] / np.var(VIEWS, ddof=1)
b = USERS.mean() - a * VIEWS.mean()

fits = {"hand-tuned rates": by_hand, "default rule": default}
print(f"{'':18}{'steps':>6}{'a':>12}{'b':>14}{'RMSE':>8}")
for name, fit in fits.items():
    print(f"{name:18}{fit.steps:6}{fit.params['a']:12.6f}{fit.params['b']:14.6f}{fit.rmse:8.2f}")
print(f"{'closed form':18}{'':6}{a:12.6f}{b:14.6f}{np.std(a * VIEWS + b - USERS):8.2f}")

paths = {f"{name} ({fit.steps:,})": fit for name, fit in fits.items()}
cells = figure.add_gridspec(2, 6)
wide, levels = {"a": (-2, 3.2), "b": (-3000, 3000)}, [1e3, 1e4, 1e5, 1e6, 1e7]
ax = plot.contours(default, ax=figure.add_subplot(cells[0, :2]), paths=by_hand, levels=levels, ranges=wide)
ax.set_title("The MSE is a narrow valley")
plot.contours(default, ax=figure.add_subplot(cells[0, 2:4]), paths=paths).set_title("Two ways down, and their steps")
ax = plot.surface(by_hand, ax=figure.add_subplot(cells[0, 4:], projection="3d"), paths=by_hand)
ax.set_title("The hand-tuned descent on the surface")
ax = by_hand.plot(figure.add_subplot(cells[1, :3]))
ax.set_title(f"users = {by_hand.params['a']:.4f} views − {-by_hand.params['b']:.1f}, RMSE {by_hand.rmse:.2f}")
plot.history(paths, figure.add_subplot(cells[1, 3:])).set_title("The MSE at each step")
save()
