"""The thresholds by which a picture chooses its layout, its scales and its level of detail.

Colours and sizes are in `jaxgd.plot.style`, and the view of the MSE is chosen by `jaxgd.landscape.tolerances`.
"""

# Curves and panels

# Up to so many curves have a clear colour each, and can share axes.
MOST_SHARED_CURVES = 6
# Beyond so many panels, none can be read.
MOST_PANELS = 36
# Up to so many panels stand in one row, which is then about as wide as a screen.
MOST_PANELS_IN_ONE_ROW = 3
# Outputs whose sizes differ by more than this factor would flatten each other, and get a panel each.
UNEVEN_OUTPUTS_RATIO = 20
# Curves widen the view by at most this fraction of the data's span each way, so that a pole cannot flatten the data.
MOST_CURVE_OVERSHOOT = 0.5
# The characters of a formula's term in a legend, which would otherwise cover the data.
LONGEST_LABEL = 48

# Detail

# Past this many points, those that would hide behind another are left out.
MOST_PLAIN_POINTS = 5000
# Past this many, error bars merge into a block, and only some are drawn.
MOST_ERROR_BARS = 500
# The axes are so many cells across, each a little smaller than a small marker. What is within one cell cannot be seen.
CELLS_ACROSS = 400
# Points along a curve, besides those at rows: two to a cell.
CURVE_POINTS = 800

# A logarithmic x

# A linear axis may crowd rows that span this factor.
WIDE_SPAN_RATIO = 300
# It does if half of them lie in this first fraction of it.
CROWDED_FRACTION = 0.05
# A dilution series has at least this many doses, since fewer may be spaced so by chance.
FEWEST_DOSES = 4
# Each dose is over this many times the last, which is a little under the usual two.
LEAST_DILUTION = 1.7
# A curve that correlates this well with x is a line, or nearly.
STRAIGHT_CORRELATION = 0.99
# Doses in this range read better as plain numbers than as powers of ten.
PLAIN_NUMBERS = (1e-3, 1e4)
# An axis of fewer decades than this has too few powers of ten, and gets labels at 2 and 5 too.
FEW_DECADES = 2

# Descents

# Up to this many points, each can be seen, and gets a dot.
MOST_DOTTED_POINTS = 60
# Up to this many steps, a linear axis still shows the first few.
ALWAYS_LINEAR_STEPS = 300
# Past this many it does not.
NEVER_LINEAR_STEPS = 1000
# In between, the axis is logarithmic if one descent has this many times the steps of another, which would vanish.
UNEVEN_STEPS_RATIO = 20

# The MSE over parameters

# Points along each side of the grid, which are enough for smooth contours.
CONTOUR_SIDE = 181
# Points of a section, which are one for each pixel or more.
SECTION_SIDE = 1024
# Points along each side of a surface, which are as many as its mesh can show.
SURFACE_SIDE = 48
# The fraction of the picture below each contour. Placed by area, they show a bowl and a rippled plateau equally well.
CONTOUR_AREAS = (0.004, 0.02, 0.06, 0.14, 0.28, 0.46, 0.66, 0.86)
# Contours on a plateau would trace only ripples, so each must add this fraction of the height above the lowest point.
LEAST_CONTOUR_GAP = 0.01
# It must also add this fraction of the MSE itself, which is clear of rounding.
CONTOUR_ROUNDING = 1e-13
# A contour's label needs this fraction of the picture clear around it, which is about half its width.
LABEL_CLEARANCE = 0.05
# Walls are cut off at this multiple of the surface's median height, beyond which they would flatten the valley.
HIGHEST_WALL = 12

# Profiles and regions

# A profile is followed until only this fraction of its level's tail is left, so that it shows past the crossing.
PROFILE_TAIL_FRACTION = 0.2
# A thin region needs a fine grid. Its side is within this range, from just smooth to as fine as can be seen.
REGION_SIDES = (41, 151)
# Within that range the grid has about this many fits × rows, which keeps a long curve's picture quick.
REGION_WORK = 2**22
