"""The tolerances and size limits that apply while data is prepared for the solver."""

# Beyond this magnitude or its inverse, a sum of squared products can overflow or underflow in float64. Such a curve is
# solved in rescaled units.
EXTREME_MAGNITUDE = 1e60

# The largest asymmetry that a covariance matrix may have once it is scaled to a unit diagonal. This admits a matrix
# that was computed in single precision or printed with seven digits.
SYMMETRY_TOLERANCE = 1e-6

# Groups are all padded to the length of the longest if that gives at most this many points (32 MB for each array).
# Above that they are sorted into classes by length, which saves memory but compiles a program for each class.
MAX_PADDED_POINTS = 2**22

# The shortest of those classes. Padding a group to this length costs less than compiling for one more class.
MIN_GROUP_LENGTH = 16

# The most curves that are solved together, which bounds the solver's working memory.
MAX_CURVES_PER_PIECE = 2**16

# A longer dot product wakes the threads of BLAS, which then spin on the cores that the descent needs.
MAX_SINGLE_THREAD_DOT = 8192
