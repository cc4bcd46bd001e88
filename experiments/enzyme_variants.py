"""Do three variants of an enzyme differ in how they bind their substrate, and how well is that binding known?"""

from pathlib import Path

from _common import begin

import jaxgd

TABLE = Path(__file__).parent / "data" / "enzymes.csv"
MODEL = "rate ~ Vm*substrate/(K + substrate)"

figure, save = begin(__doc__, 11, 4.5)
fits = {
    "one curve": jaxgd.fit(MODEL, TABLE),
    "K shared": jaxgd.fit_many(MODEL, TABLE, by="enzyme", shared=["K"]),
    "all apart": jaxgd.fit_many(MODEL, TABLE, by="enzyme"),
}
for name, row in zip(fits, jaxgd.compare(*fits.values()).itertuples(), strict=True):
    test = f", F {row.f:.3f}, p {row.p:.2g}" if row.Index else ""
    print(f"{name}: RSS {row.rss:.3f} on {row.dof} dof, Akaike weight {row.weight:.2f}{test}")

joint = fits["K shared"]
print(f"K: {joint[0].params['K']:.4f}")
for method in "wald", "bootstrap", "profile":
    low, high = joint[0].confint(method=method)["K"]
    print(f"{method}: {low:.4f} to {high:.4f}")

left, right = figure.subplots(1, 2)
joint.plot(ax=left).set_title("Three variants with one K")
jaxgd.plot.profiles(joint[0], "K", ax=right)
save()
