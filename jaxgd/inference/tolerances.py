"""The tolerances, thresholds and limits of intervals, derived values, inverse prediction and comparison.

τ is the profile t statistic: the root of the rise in χ² when a parameter is held away from its estimate.
"""

# In several methods

# A difference in χ², or in the deviance, that is more than any descent's tolerance leaves. Less than this is a tie.
CLEAR_CHI2_DIFFERENCE = 0.01

# The covariance near the edge of the mean's range

# Rows at the edge are left as they are if their leverages add up to less than this, which changes no error by over 1%.
LEAST_BOUNDARY_LEVERAGE = 0.02
# The variances and the errors are found in turn, so many times. Each round halves the logarithm of what is left.
BOUNDARY_ROUNDS = 10
# The derivatives that are held at a time, which take 32 MB.
MOST_BOUNDARY_DERIVATIVES = 2**22

# Profiles

# A refit stops within this fraction of a standard error of its minimum, which leaves τ² eight digits.
PROFILE_REFIT_ACCURACY = 1e-4
# One step may raise τ by this fraction of its goal. That keeps to the valley, and two steps reach a straight limit.
LIMIT_STRIDE = 0.55
# The same for a profile that is drawn, which needs about a dozen points on each side.
TRACE_STRIDE = 0.08
# Among more curves than this, one curve hardly moves what they share, and refitting all for each would take too long.
MOST_CURVES_PROFILED_JOINTLY = 50
# The numbers that the refits of one step may return, which take 32 MB. Larger batches are profiled in parts.
MOST_PROFILE_NUMBERS = 2**22
# A trace with no limit is cut off at this many half-widths of the Wald interval, so that the other side still shows.
OPEN_TRACE_WIDTHS = 10
# The grid of a joint region reaches this multiple of the τ of its widest level, so that the outline lies within it.
REGION_MARGIN = 1.1

# The walk along a profile

# This near its goal τ is straight, and one more Newton step gives the limit to six digits.
TAU_TOLERANCE = 1e-3
# After a step is accepted, the next may be this many times as long. A thousandfold distance then takes seven steps.
PROFILE_STEP_GROWTH = 3
# A step that fails, and does not show by how much it was too long, is cut to this fraction, which undoes one growth.
FAILED_STEP_FRACTION = 0.3
# One that overshoots is cut in proportion, but not below this fraction, since τ may rise only at its very end.
LEAST_STEP_FRACTION = 0.1
# A side may be called open once it is this many times the estimate and its error away, where no limit is of any use,
OPEN_SIDE_DISTANCE = 1e3
# if a step there gains under this fraction of the τ that is left to the goal.
OPEN_SIDE_GAIN = 0.01
# Where other parameters run off to overflow, the walk can get no further. Both tests are then eased by this factor.
BLOCKED_LENIENCY = 30
# Models are often singular at zero, and an estimate that ran off has its limit decades below it. So a step towards
# zero leaves at least this fraction of the value.
ZERO_APPROACH_RATIO = 1e-3
# A curved profile crosses zero once this fraction of the estimate is left, which is below its rounding error.
ZERO_CROSSING_FRACTION = 1e-18
# A ridge may be higher than the goal, so it is crossed only by a step of this fraction of the walk's length scale.
RIDGE_STEP_FRACTION = 0.01
# Steps of this fraction of that scale are up against a wall, where the model stops being finite. It is the limit.
WALL_STEP_FRACTION = 1e-7
# A side with no limit after this many steps is open. An ordinary one takes three or four.
MOST_WALK_STEPS = 300

# The intervals of tied parameters

# A tie is evaluated at this many points on each side of the estimate: enough to find a turning point between them.
TIE_POINTS = 65
# On a side with no limit, those points span this many times the size of the estimate.
TIE_OPEN_SPAN = 10
# A tie is also evaluated this close to zero on each side, where a square has its minimum and a reciprocal its pole.
NEARLY_ZERO = 1e-300

# The bootstrap

# A refit stops within this fraction of a standard error, which is about the sampling error of a percentile.
BOOTSTRAP_REFIT_ACCURACY = 0.03
# The random numbers that are drawn at a time, which take 8 MB. A change here changes the draws that a seed gives.
BOOTSTRAP_POINTS = 2**20
# The parameters of all the resamples are held at once, which takes 80 MB for each parameter at this number.
MOST_RESAMPLES = 10**7

# Derivatives for the delta method

# Central differences are taken over these ever smaller fractions of a standard error,
DIFFERENCE_FRACTIONS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
# until two in a row agree to this fraction, which is more digits than any standard error needs.
DIFFERENCE_AGREEMENT = 1e-6
# A function's translation to JAX serves for its derivatives if its values agree to this fraction, as rounding allows.
DERIVED_TRANSLATION_TOLERANCE = 1e-9

# Identifiability

# A quantity is determined if under this fraction of its gradient lies in the null space, and unchanged if it changes by
# under this fraction of itself. Rounding and the tolerance of a descent leave about that much.
NULL_COMPONENT_TOLERANCE = 1e-6
# A prediction is undetermined if a null direction moves it this many times more than it moves any fitted row.
UNOBSERVED_RATIO = 10.0
# Rounding lets a null vector move a fitted row by this fraction of what an ordinary step does.
NULL_VECTOR_LEAK = 1e-9
# An entry of a unit null vector below this is rounding, and is set to zero.
NULL_VECTOR_ROUNDING = 1e-12
# A prediction is undetermined if an equally good fit puts it this many standard errors away, outside its 95% band.
EQUAL_FIT_ERRORS = 2.0
# Such fits are sought along this many parameters. Each costs about a hundred refits.
MOST_SCANNED_PARAMETERS = 4

# The noise of a new observation

# The noise is followed through at most this many points along a curve, since a saved fit holds them.
MOST_NOISE_KNOTS = 1024
# A trend in the noise is extrapolated if it is this many of its own standard errors, which chance seldom gives.
CLEAR_TREND_ERRORS = 3.0

# Inverse prediction

# With no x in the fitted range, one is sought up to this many widths of that range beyond each end.
EXTRAPOLATION_WIDTHS = 10
# Each round narrows a bracket by this factor, in one call of the model,
BRACKET_SECTIONS = 16
# and this many rounds gain 48 bits, which ends in the last digits of x.
BRACKET_ROUNDS = 12
# A change of sign is a pole or a step if the curve there misses y by this fraction of its change across the bracket,
JUMP_FRACTION = 1e-6
# plus this fraction of y, for rounding.
ROOT_ROUNDING = 1e-12
# The curve's slope is a central difference over this fraction of a cell of the grid, which gives six digits.
SLOPE_STEP_FRACTION = 1e-3
# The cells shrink to nothing at the low end of the range. There the step is this fraction of x, for the same digits.
LEAST_SLOPE_STEP = 1e-10
# A band is at least this many standard errors wide, so that it holds the curve itself at a level near zero.
LEAST_BAND_QUANTILE = 1e-9
# Pairs of a curve and a y that are inverted at a time. Each has a grid of about a thousand points.
INVERSE_QUERIES = 1024
# A function treats each row alone if its values agree to this fraction, which an ODE solver's tolerance allows.
POINTWISE_TOLERANCE = 1e-5
# Dates come back in whole seconds, unless an error is below this many days, which is half a minute.
SUBSECOND_ERROR_DAYS = 30 / 86_400

# Comparison

# Two fits have the same weights if their logarithms differ by less than this on average, which only rounding does.
SAME_LOG_WEIGHT = 1e-9
# One model reproduces another's curve if the residuals are under this fraction of that curve's spread.
NESTED_EXACTLY = 1e-8
# A limit is only ever approached, and a solver or a finite difference is no more exact. For those this fraction does.
NESTED_NEARLY = 1e-5
# A flat curve has no spread, so this fraction of its level counts as one.
LEAST_SPREAD = 1e-4
# Of curves that were fitted apart, this many stand for all, since nesting belongs to the models and not to the data.
NESTING_CURVES = 8
# The rows that are made up for a fit that does not hold its own. This is the shortest length that is compiled.
MADE_UP_ROWS = 64

# A function that may have changed since it was fitted

# A function counts as unchanged if the RMSE of its residuals agrees to this fraction, which rounding never exceeds.
UNCHANGED_TOLERANCE = 1e-3
# The RMSE of an exact fit is all rounding, so this fraction of the largest y is added to it for that comparison.
EXACT_FIT_RMSE = 1e-6
# A curve with more rows is not checked, since the check would add noticeably to the time of each prediction.
MOST_RECHECKED_ROWS = 2**16

# The signature of a function

# The values that a saved fit keeps. Two different functions seldom agree at even one.
SIGNATURE_VALUES = 8
# Two functions are the same if those agree to this fraction of their range. Another machine rounds differently.
SAME_SIGNATURE = 1e-6
