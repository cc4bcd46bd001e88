"""Saved fits: strict JSON that holds the fields of a `Fit` by name, and whatever else restores its `Estimate`.

A file holds no code and no data. `schema` declares the format, `writing` makes the text, and `reading` checks it and
restores the estimate. The format is described for users in docs/saved-fits.md.
"""

from jaxgd.results.saved.reading import GroupEstimates, read, read_any
from jaxgd.results.saved.writing import dumps, dumps_groups, plain

__all__ = ["GroupEstimates", "dumps", "dumps_groups", "plain", "read", "read_any"]
