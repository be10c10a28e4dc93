"""The numbers that decide how work is dealt out to threads. They change speed, and the order of sums."""

BLOCK = 256  # threads of a block of elementwise work
SMALL_BLOCK = 128  # the same where the work cannot fill the GPU, and the least for reductions
BYTES_IN_FLIGHT = 32  # of one operand, that a thread of a large elementwise loop asks for at once
BUSY_THREADS = 1024  # on each multiprocessor, from which on threads are given more work each
SPREAD_THREADS = 128  # on each multiprocessor, below which vectors are shortened

TILE_BYTES = 8192  # of the widest operand in a transposing tile

TEAM_ELEMENTS = 32  # that a thread reduces, where there are rows enough
TEAM_VECTORS = 8  # the same, in vectors
TEAM_THREADS = 512  # on each multiprocessor, below which teams grow
TEAM_BYTES = 32  # of a row, that a team asks for at once at the least
TEAM_BLOCK = 512  # threads of a block of teams, unless more let a row stay in registers
COLUMN_BYTES = 128  # of neighbouring rows, that one block reduces; half as many where the rows are few
SPLIT_THREADS = 1024  # on each multiprocessor, that long rows are split to reach
SPLIT_STEPS = 4  # vectors for each thread, beyond which a row may be split
GATHERED_TOTALS = 8  # of a row's parts, that a thread reads so that its warp needs no barrier
CLUSTER_BYTES = 1 << 17  # that a block of a cluster reads, beyond which more blocks repay another launch
CACHED_BYTES = 1 << 17  # on each multiprocessor, that stay in the cache from one pass to the next
HELD_ELEMENTS = 48  # of a row, that a thread keeps in registers
HELD_BYTES = 144  # the same, over all operands
RESIDENT_THREADS = 1024  # of a large reduction, that a multiprocessor must have registers for
STREAM_ELEMENTS = 32  # in flight for each thread, where a row does not stay in registers
