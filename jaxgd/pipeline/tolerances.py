"""The tolerances and thresholds of the steps around a fit."""

from jaxgd.solve.tolerances import LEAST_GAIN

# When the curves of a batch stop

# A curve stops when its next step is below this many standard errors. Steps shrink fast, so under 1e-3 is left in all.
BATCH_LAST_STEP = 5e-4
# On a short curve that step is a large gain. This cap keeps the end well within what the verdict calls a minimum.
LOOSEST_BATCH_TOLERANCE = LEAST_GAIN / 50

# Checks of a Python function

# A translation to JAX is right if the RMS of its residuals agrees to this fraction, which is far above rounding.
TRANSLATION_TOLERANCE = 1e-6
# Two calls give the same curve if they agree to this fraction. An ODE solver's steps depend on the size of its state.
SAME_CURVE_TOLERANCE = 1e-3
# Other output times change an ODE's solution by up to about this fraction of its range, at SciPy's default tolerances.
ODE_SOLVER_ERROR = 3e-3
# Each check calls the function once or twice for a curve, so this many curves stand for a whole batch.
CHECKED_CURVES = 16
# A function is tried at this many points with and without the rows that are left out. Some points are wild and fail.
LEFT_OUT_ROW_TRIALS = 8

# Rows at which a model is never finite

# A row is impossible if the model is not finite there at this many random points.
IMPOSSIBLE_ROW_TRIALS = 64
# The standard deviation of their log₁₀ grows from this, for parameters near one,
NARROWEST_TRIAL_DECADES = 0.3
# to this, which covers the usual range of units.
WIDEST_TRIAL_DECADES = 4

# Constant columns

# Fitting a column's value is clearly better if it lowers χ² by this much, which chance does once in 10,000.
CAPTURED_CHI2 = 15.0
# That is tried on this many curves of a batch. A column that is misread is so in all of them.
CAPTURE_TRIAL_CURVES = 8
