"""The thresholds of the verdict and of the tests for a wrong minimum."""

from jaxgd.solve.tolerances import LEAST_GAIN

# Probes

# A direction is tried over this fraction of a standard error.
PROBE_LENGTH = 1e-4
# It is undetermined if the MSE then rises this many times more than its quadratic model says. No condition number
# tells that: Filip's polynomial is fine at 5e9, and the Jennrich–Sampson problem is singular at 8e8.
NONLINEAR_EXCESS = 1e4
# A parameter has no effect if doubling it would change the MSE by under this fraction, going by its derivative.
NEGLIGIBLE_EFFECT = 1e-14
# It is then tried over this fraction of a standard error.
EFFECT_PROBE_LENGTH = 1e-2
# Its derivative holds if that step has at least this fraction of the effect that the derivative predicts.
LEAST_PREDICTED_EFFECT = 1e-3
# A parameter is weakly determined if its standard error is this many times its size.
WEAK_ERROR_RATIO = 100.0
# With unit columns, the Hessian that a descent measured tells nothing along a singular value below this.
UNMEASURED_SINGULAR_VALUE = 1e-5
# A parameter is pushed out by this factor, to see whether its valley leads to infinity.
OUTWARD_FACTOR = 3.0
# It is pulled in by this factor at a time, to see whether the valley is any worse there.
INWARD_FACTOR = 0.1
# It is pulled in so many times, which spans twelve decades.
INWARD_ROUNDS = 12
# Another parameter follows it out, or shrinks to make up for it, if it changes by more than this factor.
FOLLOWING_FACTOR = 1.4
# The other parameters are refitted with so many steps, which is twice a long descent.
PROFILE_STEPS = 48
# They stop well within the least gain that counts.
PROFILE_TOLERANCE = LEAST_GAIN / 100
# How many suspect parameters are followed up one by one, which takes several descents each.
MOST_SUSPECTS = 8
# A descent that ran out of steps before this many says nothing about where its valley leads.
CONCLUSIVE_STEPS = 1000
# A model that gains less than this over a constant does nothing at all.
NO_GAIN = LEAST_GAIN**1.5

# Patterns, by the fraction of y's variance that a fit leaves

# A fit that leaves more than this is warned of for any clear pattern, and a better one only for a gross pattern.
POOR_FIT = 1e-2
# A fit that leaves less than this is judged only against the scatter of y itself. NIST's certified fit of Kirby2
# leaves 3e-5, and smooth residuals.
CLOSE_FIT = 1e-4
# A solver's tolerance can leave this much, which is never warned of.
SOLVER_ERROR = 1e-6
# A gross pattern is this many times a clear one. The usual model of the CO₂ at Mauna Loa leaves four times.
GROSS_PATTERN = 5
# Rows that are enough to measure the scatter between neighbours.
PATTERN_ROWS = 2**14

# Poles

# A pole is near the rows within this fraction of their span. One further off bends the curve only gently.
POLE_REACH = 0.25
# The points at which a denominator that can turn is tried for a change of sign.
POLE_GRID_POINTS = 32
# The curve is evaluated this fraction of the span to each side of a pole, where the pole's own term outweighs the rest.
BESIDE_POLE = 1e-6
# A pole is spurious if its term makes under this fraction of the curve's interquartile range,
SPURIOUS_POLE_SHARE = 0.1
# and stands this many standard deviations out of the noise
SPURIOUS_POLE_DEVIATIONS = 5
# in no more than these few rows.
SPURIOUS_POLE_ROWS = 5

# Offsets

# An input is far from zero if its nearest value is this many times its span away. Closer in, an exponential would have
# to change by a factor of 1e30 across the rows before its square overflows.
FAR_FROM_ZERO_SPANS = 5

# Wording

# Values that agree to this fraction read the same in six digits.
SAME_WHEN_PRINTED = 1e-6
# A ratio of curvatures is given as the cause of a divergence from here,
STEEP_CURVATURE_RATIO = 100
# and is only rounding from here.
SINGULAR_CURVATURE_RATIO = 1e30
