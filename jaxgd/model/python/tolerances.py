"""The thresholds for tracing, copying, differentiating and timing a user's function."""

# Tracing.

# More operations than this come from a Python loop over the rows, which would take minutes to compile.
MAX_TRACED_OPERATIONS = 1000
# Each row computes all the outputs of its point, so with more than these it is quicker to trace the function whole.
MAX_OUTPUTS_ROW_WISE = 8
# A model is cached, with its analyses, only if it closes over at most this many numbers, which the cache keeps alive.
MAX_CACHED_CONSTANTS = 10_000

# Fingerprints.

# Helpers are followed this many calls deep, which also ends the walk through a function that calls itself.
FINGERPRINT_DEPTH = 6
# An array of up to this many entries is quicker to compare than to trace.
FINGERPRINT_ARRAY_SIZE = 1000

# Snapshots.

# An array with more entries is shared: a loop of fits over one large cube must not keep a copy of it in each.
SNAPSHOT_ARRAY_SIZE = 2**16
# The items of a longer container are shared, since copying them one by one would take longer than a small fit.
SNAPSHOT_CONTAINER_LENGTH = 1000
# Whatever lies deeper than this many references is shared, which keeps the copy within Python's limit on recursion.
SNAPSHOT_DEPTH = 12

# Finite differences.

# A central difference has the most digits with a step of about the cube root of the rounding error, relatively.
RELATIVE_STEP = 1e-5
# A forward difference has an error of first order, so its step is this many times shorter.
FORWARD_STEP_DIVISOR = 10
# A step is short enough if the slopes on its two sides differ by under this fraction. The error is about its square.
GOOD_ASYMMETRY = 3e-3
# From this fraction on the two slopes have little in common: the step is far too long, or lost in noise.
UNUSABLE_ASYMMETRY = 0.5
# A step is too short if it changes the values by less than this fraction, since rounding then leaves under 5 digits.
MIN_RELATIVE_CHANGE = 1e-11
# A forward difference is trusted if it changes the values by at most this fraction, over which they are near straight.
MAX_FORWARD_CHANGE = 3e-3
# A usable step is looked for by leaps of this factor, of which `STEP_TRIES` span the units in use.
STEP_LEAP = 1e5
# It is then refined by this factor. The range of good steps is wider than that, so it is not jumped over.
STEP_REFINEMENT = 30.0
# The most leaps, and the most refinements in each direction. Each costs two calls.
STEP_TRIES = 5

# Time spent in a function on the host.

# A solver can run for hours at a wild point, so a call is abandoned after this many times the mean.
TIMEOUT_IN_MEAN_CALLS = 200
# It always gets this many CPU seconds, so that a hiccup does not end a quick function.
MIN_TIMEOUT_SECONDS = 1.0
# A search meets many wild points and can spare any one, so its timeout is this many times shorter.
SEARCH_TIMEOUT_DIVISOR = 20
# A search begins no further round after this many calls for each curve, since even a call that does nothing takes time.
SEARCH_CALLS = 100_000
# Nor after this many CPU seconds in the function for each curve, which is about as long as people wait.
SEARCH_SECONDS = 20.0
# The watchdog looks at the clocks this often, which is a fraction of the shortest timeout.
WATCHDOG_TICK_SECONDS = 0.01
# If a bare `except` or a finalizer swallows its exception, it tries again after this long.
WATCHDOG_RETRY_SECONDS = 0.5
