"""The sizes of calls, blocks and caches. They set speed and memory, and not the answer."""

# The rows that one call holds on a CPU, whether of one curve or of many. A longer curve is split among the cores.
CPU_CALL_ROWS = 2**16
# The lanes of a call that takes them in turn: enough to hide Python's part, and few enough for Ctrl-C to be heard.
IN_TURN_LANES = 512
# Up to this many lanes are taken in turn even where each operation is launched by itself, which saves compiling.
FEW_LANES = 64
# Lanes that run in turn are shared out among threads in calls of at least this many, which hides Python's part.
LEAST_SHARED_LANES = 16
# The rows in a block of a long curve on a CPU, so that its Jacobian stays in cache.
CPU_BLOCK = 2**14
# The same on a GPU, so that every core is busy.
GPU_BLOCK = 2**20
# Lanes × rows under `vmap` on a CPU. So many stay in cache, and wait for few stragglers.
CPU_POINTS = 2**14
# The same on a GPU, which they fill.
GPU_POINTS = 2**23
# The most calls among which a GPU's lanes are shared out before the next width, eight times as large, is compiled.
GPU_CALLS = 4
# The points that stay on a GPU between descents: 0.5 GB for each array.
GPU_RESIDENT_POINTS = 8 * GPU_POINTS
# From this many points, compiling for the curves' own length costs less than padding them.
WORTH_COMPILING_POINTS = 2**15
# That holds for curves of up to this many rows, which make one block.
ONE_BLOCK_ROWS = 512

# Linux allows a process 65,530 memory maps, and a program takes a few for each kernel. So many kernels are kept.
MOST_KERNELS = 4000
# What a program of separate operations counts as.
USUAL_KERNELS = 100
# What a program of one kernel counts as. It takes few maps, but still a megabyte or two.
ONE_KERNEL_WEIGHT = 16
# The cache on disk, which holds several hundred models.
CACHE_BYTES = 2**27
