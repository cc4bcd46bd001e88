"""The thresholds by which a view of the MSE is chosen, and the limits on the work that a picture may take.

The *centre* is the point that a picture is about, such as the fitted parameters. A *rise* is the MSE at some point less
the MSE at the centre. The *explained* MSE is how far the MSE at the centre is from that of the best constant.
"""

# What can be drawn

# Matplotlib's arithmetic on limits and ticks overflows beyond this.
LARGEST_DRAWABLE = 1e150
# The view leaves out the part of a descent whose MSE has grown past this multiple of its first.
BLOWN_UP_GROWTH = 30

# The extent of the valley around the centre

# The view reaches to a rise of this many times the MSE at the centre, which is well clear of the noise.
RISE_OVER_MSE = 3
# The rise is at least this fraction of the explained MSE, so that the shape of the valley shows for a close fit too.
LEAST_RISE_OF_EXPLAINED = 0.25
# A model that explains nothing still needs a view, so the explained MSE counts as at least this fraction of the MSE.
LEAST_EXPLAINED = 1 / 50
# Distances are tried from 2⁻⁴⁸ to 2⁸⁰ times a parameter's size: enough for a timestamp, and for a value of about zero.
DISTANCE_EXPONENTS = (-48, 80)
# So many are tried in each doubling, which finds the edge of the view to within a fifth.
DISTANCES_PER_DOUBLING = 4
# The size that stands for a parameter of exactly zero. The distances then run from 2⁻⁶⁴ to 2⁶⁴.
SIZE_OF_ZERO = 2.0**-16
# The MSE has levelled off where twice the distance raises it by less than this factor. A parabola gives four.
PLATEAU_GROWTH = 1.3
# That test applies only past this fraction of the wanted rise, since a smaller rise may be rounding.
LEAST_PLATEAU_RISE = 1e-3
# One side of the view is at most this many times the other side or the parameter's size, so the valley stays in sight.
MOST_LOPSIDED = 4
# The slant of a valley is measured at this fraction of the wanted rise, where the MSE is still nearly quadratic.
SLANT_PROBE_RISE = 1 / 100
# A slanted valley is longer than its width along either axis. The rise is multiplied by up to this to follow it.
MOST_SLANT = 6.0

# What else is brought into view

# The best few minima are, as many as can be told apart at a glance.
MINIMA_IN_VIEW = 4
# They must be within this many widths of the valley. Further out, the valley would shrink to a dot.
FURTHEST_MINIMUM = 6
# Each has this fraction of the valley's width around it, which shows a part of its own valley.
MINIMUM_MARGIN = 0.25
# This fraction of the span of the minima and the paths is added on each side, to keep them off the frame.
VIEW_MARGIN = 0.08
# A picture of basins is this many times the valley, since within the valley every start reaches the same minimum.
BASINS_ZOOM = 3

# Work

# One evaluation takes up to this many points × parameters, which is 256 MiB.
MOST_NUMBERS_AT_ONCE = 2**25
# A user's own model is evaluated on this many points × observations side by side, which fit in a processor's cache.
MOST_RESIDUALS_AT_ONCE = 2**18
# Up to this many rows, a grid is evaluated on them all. With more, a subsample is several times faster.
MOST_EXACT_ROWS = 4096
# A descent that is made for a picture has this many steps. One that needs more is crawling along a valley.
PICTURE_DESCENT_STEPS = 300

# The same minimum

# MSEs of a fit that differ by under this many times their rounding error are the same.
SAME_MSE_ROUNDINGS = 4
# The residuals of an exact fit by `jaxgd.descend` end anywhere within this many roundings of the observations.
EXACT_RUN_ROUNDINGS = 100
