"""Pictures of fits and descents.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. A picture with panels divides
the space of `ax` and returns the first, and ``.figure.axes`` has them all.

- The data and the curves: `fit`, `fits` and `minima`.
- What the data allow of the parameters: `profiles` and `region`.
- The MSE over parameters: `contours`, `surface` and `section`.
- Descents: `history` and `basins`.

`COLOURS` is the palette. This package only draws: the numbers come from `jaxgd.landscape` and `jaxgd.inference`.
"""

from jaxgd.plot.curves import fit, fits, minima
from jaxgd.plot.descents import history
from jaxgd.plot.intervals import profiles, region
from jaxgd.plot.slices import contours, section, surface
from jaxgd.plot.starts import basins
from jaxgd.plot.style import COLOURS

__all__ = [
    "COLOURS",
    "basins",
    "contours",
    "fit",
    "fits",
    "history",
    "minima",
    "profiles",
    "region",
    "section",
    "surface",
]
