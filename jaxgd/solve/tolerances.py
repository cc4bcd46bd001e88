"""The tolerances and limits of descents, and of the tests on their ends.

A *gain* is a fall in the MSE as a fraction of the MSE. A descent stops when the gain that a Gauss–Newton step predicts
is below its tolerance. A gain g over n rows is a change of g·n in χ², and a step of √(g·n) standard errors.
"""

# When a descent stops

# A descent that only has to give a start for another stops at this gain.
ROUGH_TOLERANCE = 1e-8
# At this gain, different minima can be told apart.
COMPARISON_TOLERANCE = 1e-12
# The least for finite differences. A smaller step would drown in the noise of a user's solver.
NUMERICAL_TOLERANCE = 1e-10
# From within a valley, the default rule needs fewer steps than this.
LONG_DESCENT_STEPS = 24
# A refit starts close by. One that takes more steps than this is running off along a valley.
REFIT_STEPS = 200
# A descent that gains less χ² than this in a whole stage is crawling along a valley, and is examined before it goes on.
STALL_CHI2 = 1e-3
# A user's optimizer that runs out of steps at this many times its first MSE is on its way to overflow.
DIVERGING_GROWTH = 2

# When an end is a minimum

# A point is no minimum if a step gains this much. Nor is one fit better than another unless it gains this much.
LEAST_GAIN = 1e-6
# Two ends have the same MSE within this fraction. Most descents stop within 1e-9 of their minimum, and slow ones here.
SAME_MSE = 1e-5
# The residual hashes of different curves differ by about one residual, and so seldom by under this fraction of one.
SAME_HASH = 0.1
# Residuals within this many times their rounding error are an exact fit.
EXACT_FIT_ROUNDINGS = 256
# With the true curvature at least this fraction of the Gauss–Newton one, no step gains over ten times the prediction.
REGULAR_CURVATURE = 0.1
# A poorer minimum has large residuals, and needs only this fraction.
BARELY_REGULAR_CURVATURE = 1e-3
# The true Hessian is a difference of gradients over this fraction of a standard error, or at least over as many
# rounding errors as its inverse.
HESSIAN_STEP = 1e-3
# One Hessian-vector product along a generic direction screens for negative curvature. A negative eigenvalue shifts
# that product by about 1/√p. Below this fraction of that shift, the full Hessian is not computed.
HESSIAN_SCREEN_TOLERANCE = 0.3

# Condition numbers of JᵀJ with unit columns

# Below this, rounding in the gradient leaves a minimum twelve digits.
ILL_CONDITIONED_FROM = 1e4
# Past this, error bars by Cholesky have under seven digits, and the end is measured again by QR.
CHOLESKY_ERRORS_UP_TO = 1e7
# Past this, steps by Cholesky only crawl, and the descent is handed over to QR.
CHOLESKY_STEPS_UP_TO = 1e12
# Past this, QR fails too.
QR_UP_TO = 1e20
# With unit columns, a singular value of J below this is zero. It is about a thousand rounding errors.
RANK_TOLERANCE = 2.0**-42

# Patterns in the residuals

# With fewer rows, noise cannot be told from a pattern.
FEWEST_PATTERN_ROWS = 8
# Residuals under this fraction of y's variance are a millionth of the signal. That is the precision of the arithmetic
# or of a solver, whose errors are smooth too.
NEGLIGIBLE_VARIANCE = 1e-12
# However many the rows, an MSE under this multiple of the noise is common in real data and suggests nothing.
LEAST_PATTERN_EXCESS = 1.5
# An input is in order if at most this fraction of its steps go the other way, as when a scan returns to its start.
BACKWARD_FRACTION = 0.2
# Neighbours are sought along at most this many inputs, since each costs a sort.
MOST_SORTED_INPUTS = 3

# The scale of a likelihood

# The scale and the fit are found in turn. They agree within a few rounds as a rule, and never get more than these.
MOST_SCALE_ROUNDS = 40
# The steps of one such round.
STEPS_PER_SCALE_ROUND = 100
# The fraction to which they must agree in a fit at full precision.
SCALE_CLOSELY = 1e-9
# The same in a batch or a joint fit.
SCALE_FAIRLY = 1e-4
# The same for comparing minima, and on a long curve, whose scale has a sampling error of about 1/√n anyway.
SCALE_ROUGHLY = 1e-3
# The rows of such a curve.
ROUGH_SCALE_ROWS = 100_000

# Joint descents

# The shared parameters stop within this much χ² of their minimum,
SHARED_CHI2_TOLERANCE = 1e-10
# or at this gain, which rounding in a sum over many curves still shows.
SHARED_TOLERANCE = 1e-12
# Each curve's own parameters stop at this gain. What they have left to gain is allowed for.
OWN_TOLERANCE = 1e-10
# Added to a curvature with ones on its diagonal, so that a singular one can still be solved.
RIDGE = 1e-14
# A Schur complement of JᵀJ has lost digits to cancellation. With unit columns, a singular value below this is zero.
SCHUR_RANK_TOLERANCE = 3e-6
# So is one below this many rounding errors, times the condition number of the own parameters' columns.
ELIMINATION_ROUNDINGS = 10
