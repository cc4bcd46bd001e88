"""Pictures of fits and descents. Each function draws on `ax`, or on a new figure, and returns the axes."""

from jaxgd.plot.curves import fit, minima
from jaxgd.plot.descents import history
from jaxgd.plot.drawing.canvas import COLOURS
from jaxgd.plot.landscapes import basins, contours, section, surface

__all__ = ["COLOURS", "basins", "contours", "fit", "history", "minima", "section", "surface"]
