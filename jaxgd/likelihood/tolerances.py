"""The thresholds that the likelihoods share."""

# Below this size, a ratio that is 0/0 in the limit is taken from its series, because rounding would spoil the quotient.
SERIES_BELOW = 1e-3

# A robust loss counts a row as an outlier this many standard deviations out. Normal noise gets there once in 2,000.
OUTLIER_DEVIATIONS = 3.5
# Where most residuals are exactly zero, a robust scale stays at this fraction of y, just above their rounding.
LEAST_RELATIVE_SCALE = 1e-11
# It stays at this where y is zero too. The square of a residual over it is still finite.
LEAST_SCALE = 1e-100

# A mean count is followed exactly down to this. Below it the deviance goes on as a steep parabola, which is a barrier.
LEAST_MEAN = 1e-10
# The first stage of a descent multiplies LEAST_MEAN by this for empty rows. A mean may then dip 1e-4 below zero.
SOFT_BARRIER = 1e6
# A profile limit within this fraction of a standard error of zero was stopped by the barrier, and is given as zero.
AT_BARRIER = 1e-3
# In a Pearson residual a mean count is at least this, so that one stray count does not outweigh all the other rows.
LEAST_PEARSON_MEAN = 0.1
# Stands for zero in the negative binomial distribution, which is undefined there.
LEAST_SHAPE = 1e-9

# With errors in x, each row's true x is found to this fraction of its error. That takes three to ten rounds as a rule.
SHIFT_TOLERANCE = 1e-10
MOST_SHIFT_ROUNDS = 100
# Two costs of a shift that agree to this fraction are equal within rounding.
SAME_COST = 1e-12
