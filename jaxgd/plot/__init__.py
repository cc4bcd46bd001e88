"""Pictures of fits and descents. Each function draws on `ax`, or on a new figure, and returns the axes."""

from jaxgd.plot.canvas import COLOURS
from jaxgd.plot.curves import fit, fits, minima
from jaxgd.plot.descents import history
from jaxgd.plot.intervals import profiles, region
from jaxgd.plot.starts import basins
from jaxgd.plot.terrain import contours, section, surface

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
