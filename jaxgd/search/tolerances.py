"""The tolerances and thresholds of the search.

The test for "the same minimum" is not among them: see `jaxgd.solve.minima`. The sizes of the rounds are in `budgets`,
and the odds of the random starts in `starts`. Any other budget of steps, draws or memory stands beside its use.
"""

# Reading the model

# A parameter can have exponentially many ways up to the output. Only this many are read.
MAX_WAYS_UP = 64
# A shift is a pole if it is divided by within this many operations, as in 1/(x − m) and 1/(x − m)².
POLE_OPERATIONS = 3
# A host function is linear along a direction if its second difference is below this fraction of its values. That
# leaves room for the rounding of a long calculation.
LINEARITY_TOLERANCE = 1e-11

# The subsample

# A longer curve is reduced to this many rows, which keeps the cost of a search independent of the length.
SUBSAMPLE_ROWS = 1024
# Bins may average away this fraction of the signal. If they lose more, a random sample of rows is taken instead.
MOST_SIGNAL_LOST = 0.05
# Exact fits differ only in how far they were polished. Their MSEs are equal within this fraction of the variance of y,
EXACT_FIT_OF_VARIANCE = 1e-18
# plus this fraction of its mean square, which is the square of about a hundred rounding errors.
EXACT_FIT_OF_SQUARE = 1e-27
# Residuals have a pattern if a measure of it is this many standard errors above what noise gives.
SIGNIFICANT_SCORE = 3
# Inputs are evenly spaced if each step is this close to a whole number of grid steps. Rounded dates are 12% off.
EVEN_SPACING_TOLERANCE = 0.25
# Inputs that differ by under this fraction of their range are repeats of one value.
REPEATED_INPUT_TOLERANCE = 1e-12
# An alias must be lower than a frequency by this fraction, so that rounding does not make it an alias of itself.
ALIAS_TOLERANCE = 1e-9
# The noise, as estimated from m rows, may be too low by this fraction over √m. It is about five standard errors.
NOISE_MARGIN = 16
# On pure noise, the ratio of the MSE to the difference-based variance has a standard error of about this over √n.
VARIANCE_RATIO_ERROR = 1.5

# Outliers

# Robust scales are compared only to choose among a few fits, so they need converge only to this fraction.
OUTLIER_SCALE_TOLERANCE = 0.05
# A row is left out of the search only if it lies this many times as far out as one that the loss discounts.
OUTLIER_MARGIN = 1.5
# The bulk of a column lies between these quantiles, so that up to 15% of the rows on each side may be wrong.
BULK_QUANTILES = (0.15, 0.85)
# A value is suspect if it is this many widths of the bulk from its middle, which is three standard deviations.
SUSPECT_BULK_WIDTHS = 1.5
# A y is suspect if it is this many typical steps between neighbours from the running median.
SUSPECT_STEPS = 3
# A robust minimum has been attracted by outliers if its typical residual is this many times that of a poorer one.
ATTRACTED_RATIO = 1.5

# Descents and rounds

# The predicted gain at which a descent of the search stops. It tells minima apart, and the best are polished later.
DESCENT_TOLERANCE = 1e-9
# Inputs that are this many times as far from zero as they are wide, as timestamps are, need QR in place of Cholesky.
QR_FROM_OFFSET = 300
# A round, or a change to a sum, makes progress if it lowers the best MSE by this fraction. Smaller gains come from
# creeping along a flat valley, and are no reason to search on.
LEAST_PROGRESS = 1e-4
# Minima are varied as separate parents if their MSEs differ by this fraction. It is wide, so that unfinished descents
# in one valley do not count as several.
PARENT_SEPARATION = 1e-3
# A wave may have been missed if the best fit leaves this fraction of the variance.
MOST_UNEXPLAINED_BY_WAVE = 0.5
# An unfinished descent gets `budgets.FOLLOW_UP_STEPS` more if its MSE is within this factor of the best.
FOLLOW_UP_RATIO = 30.0
# It gets the last stage, for a slow valley, only if its MSE is within this factor of the best.
VALLEY_RATIO = 1.5

# Batches

# Two minima whose χ² differs by less than this, three standard errors, can change places through noise alone.
SIGNIFICANT_CHI2 = 9
# A start serves a whole batch only if it leads to the best minimum on this fraction of the pilot's curves.
LEAST_PILOT_SUCCESS = 0.5

# Sums of like terms

# A changed sum descends to its minimum if its MSE, after a few steps, is within this factor of the best.
PROMISING_RATIO = 1.1
# A new term counts as if at least this fraction of its squares were beyond what the others can imitate. Without that,
# a near copy of another term would promise a large gain, with huge amplitudes that cancel.
LEAST_NEW_FRACTION = 1e-3
# If two terms have this cosine, then one term may be standing for two peaks, and splitting is tried.
OVERLAPPING_COSINE = 0.5
# A term with this cosine to another can trade area with it, and other widths are tried.
TOUCHING_COSINE = 0.05
# The relative step of a forward difference of a term: about the square root of the rounding error.
TERM_DIFFERENCE_STEP = 1e-8
# Added to the diagonal of the inner products of unit vectors, so that they can be inverted when two vectors coincide.
COSINE_RIDGE = 1e-8
# A sum is built term by term if its like terms have this many nonlinear parameters. With fewer, multistart is as quick.
TERMWISE_FROM = 6
# The same in a batch, whose multistart runs many curves side by side while sums are built one curve at a time.
TERMWISE_FROM_IN_BATCH = 10
# The halves of a split term each differ from it by about this fraction of its curve, so that a descent can part them.
SPLIT_DIFFERENCE = 0.2
# One descent narrows a width by at most this factor. At a bound of zero it would have no slope to bring it back.
MOST_NARROWING = 20

# Listing and polishing minima

# Whatever it costs, the next few minima are polished if their MSEs are within this factor of the best.
CLOSE_RATIO = 1.5
# The steps that a minimum gets, from where the search left it.
POLISHING_STEPS = 30

# The canonical form

# A phase that has moved by less than this many radians, well under a quarter turn, is in the form nearest its start.
NEAR_PHASE = 0.75
# The penalties of a form, where any other negative value costs 1. Each outweighs many of the kinds below it.
# For a parameter outside its bounds.
OUT_OF_BOUNDS_PENALTY = 1e12
# The factor for a sign that differs from that in `init`.
GIVEN_SIGN_PENALTY = 1e6
# The factor for the wrong sign of a width, a rate or a frequency.
WIDTH_SIGN_PENALTY = 1e4
# For each period between a phase and its `init`.
GIVEN_PHASE_PENALTY = 1e2
# For each period between any other phase and zero. This only breaks ties.
PHASE_PENALTY = 1e-1

# Finding twins

# Two curves are the same if they differ by under this fraction of their range, which is called the *precision*.
NUMPY_CURVE_PRECISION = 1e-10
# The same for a model that only compiled code can evaluate, since that may hold a solver with its own tolerance.
COMPILED_CURVE_PRECISION = 1e-6
# The relative rounding error of a value after some hundred operations.
ACCUMULATED_ROUNDING = 1e-13
# The next three are powers of the precision, and measure a change of a parameter by its effect on the curve.
# The step of a forward difference. At 1e-7 for NumPy, it is near the square root of the rounding error.
DIFFERENCE_STEP_POWER = 0.7
# Parameters are identifiable if the least singular value of their Jacobian is above this, and so above its error.
IDENTIFIABLE_POWER = 0.6
# Two matches are one form if no parameter differs by more than this. A weakly determined one is located no better.
SAME_FORM_POWER = 0.35
# A twin's parameter is a linear function of the original ones if that explains its effect to this fraction.
LINEAR_RELATION_TOLERANCE = 1e-3
# A difference step has measured a parameter's effect if it moved the curve by this many tolerances, above rounding.
LEAST_VISIBLE_CHANGE = 0.01
# Otherwise the step grows by this factor, which keeps its effect far below the curve's range.
DIFFERENCE_STEP_GROWTH = 1e6
# The step of a parameter near zero is that for a value of this fraction of its unit.
LEAST_FRACTION_OF_UNIT = 1e-2
# A central difference has an error of higher order, and so can take a step this many times as long.
CENTRAL_STEP_FACTOR = 10
# A larger power in a relation is taken to be an artefact, of a twin's value that is nearly zero.
LARGEST_POWER = 8

# Choosing among twins

# Values in two forms are the same if they agree to this fraction, which allows for the error of a match.
SAME_VALUE_TOLERANCE = 1e-4
# Two forms tie on a criterion, such as their distance from init, if it agrees to this fraction.
AMBIGUITY_TOLERANCE = 1e-6
# Part of an init is a rough guess, so it chooses a form only if that is nearer by this factor. A guess that lies
# between two forms would otherwise pick one for some curves of a batch, and the other for the rest.
CLEARLY_NEARER_RATIO = 2.0
# A baseline under this fraction of its size in another form is zero but for noise, and its sign chooses nothing.
NEGLIGIBLE_BASELINE = 0.1
