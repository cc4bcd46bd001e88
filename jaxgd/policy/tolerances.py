"""The thresholds by which the policy chooses between minima."""

# Another minimum competes with the best if its χ², scaled to the noise, is higher by less than this.
COMPETING_CHI2 = 2.0
# A better minimum takes over from the one nearest init if it leaves under this fraction of the misfit beyond the noise.
FAR_BETTER = 1 / 3
# A fit is about as good as one that failed within this factor of its MSE, which rounding may have flattered.
ABOUT_AS_GOOD = 1.1
# A gain of less χ² than this is no reason to look closely at another minimum.
NEGLIGIBLE_CHI2 = 0.01

# The curves of a joint fit on which starts for the shared parameters are tried.
JOINT_SAMPLE_CURVES = 16
# So many of those each give a start, from their own best values.
STARTS_FROM_SINGLE_CURVES = 4
# A minimum on that sample is followed up on all the curves if its χ² is within this of the best: five standard errors.
JOINT_CONTENDER_CHI2 = 25
# No more than so many are followed up.
MOST_JOINT_CONTENDERS = 3
# How often curves may move to a better minimum of their own, after each of which the shared parameters descend again.
MOST_JOINT_MOVES = 3
# If more than this fraction of the curves are in doubt, the shared parameters may be the cause.
MANY_CURVES = 0.25
# Correlated curves are pooled up to this many rows in all, since their covariance matrix is then formed whole.
MOST_POOLED_CORRELATED_ROWS = 2048
# The curves' forms of a shared parameter are the same value if they agree to this fraction.
SAME_SHARED_VALUE = 1e-6
