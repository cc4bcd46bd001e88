"""The additive terms of a formula, each drawn on the baseline.

A term has a *shape of its own* if it holds an input and at least two parameters, as a peak or a decay does. The sum of
the other terms is the baseline.
"""

import numpy as np

from jaxgd.data.restore import binding_of
from jaxgd.model.formula import names_in
from jaxgd.plot.lettering import LegendEntry
from jaxgd.plot.scene import Scene
from jaxgd.plot.style import BAND_OPACITY, GREY, Layer, colour
from jaxgd.plot.tolerances import LONGEST_LABEL, MOST_SHARED_CURVES
from jaxgd.results.fit import Fit, internals


def draw_components(scene: Scene, *, is_requested: bool, band_gid: str) -> list[LegendEntry]:
    """Draw the terms of a formula and their baseline, and return their legend entries.

    Unless it `is_requested`, nothing is drawn for a formula with fewer than two terms that have a shape of their own.
    The shading under each term gets the `band_gid`.
    """
    if internals(scene.fit).estimate.metadata.description.kind != "formula":
        return []
    varying, shaped = _varying_and_shaped_terms(scene.fit)
    if len(shaped) < 2 and not is_requested:
        return []
    terms = scene.fit.components(scene.curve_inputs)
    drawn_labels = shaped or varying
    baseline_labels = [label for label in terms if label not in drawn_labels]
    baseline = sum((terms[label] for label in baseline_labels), np.zeros(len(scene.curve_x)))

    entries = []
    for number, label in enumerate(drawn_labels, start=1):  # the first colour is that of the whole curve
        top = baseline + terms[label]
        scene.draw_band(baseline, top, color=colour(number), alpha=BAND_OPACITY / 2, gid=band_gid)
        line = scene.draw_line(top, color=colour(number), linewidth=1.1, zorder=Layer.MINOR_CURVES)
        if len(drawn_labels) <= MOST_SHARED_CURVES:
            entries.append(LegendEntry(line, _shortened(label)))
    if baseline_labels:
        line = scene.draw_line(baseline, color=GREY, linewidth=1, linestyle="--", zorder=Layer.BASELINE)
        entries.append(LegendEntry(line, _shortened(" + ".join(baseline_labels).replace("+ -", "- "))))
    return entries


def _varying_and_shaped_terms(fit: Fit) -> tuple[list[str], list[str]]:
    """Return the labels of the terms that hold an input, and of those among them that have a shape of their own."""
    description = internals(fit).estimate.metadata.description
    parameters = tuple(fit.params)
    names = {label: set(names_in(term)) for label, term in binding_of(description, parameters).terms.items()}
    varying = [label for label in names if names[label].intersection(description.inputs)]
    shaped = [label for label in varying if len(names[label].intersection(parameters)) > 1]
    return varying, shaped


def _shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else f"{label[:LONGEST_LABEL]}…"
