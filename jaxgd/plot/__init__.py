"""Pictures of fits and descents. Each function draws on `ax`, or on a new figure, and returns the axes."""

from jaxgd.plot.curves import fit, minima

__all__ = ["fit", "minima"]
