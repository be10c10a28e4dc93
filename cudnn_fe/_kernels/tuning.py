"""The numbers that decide how work is dealt out to threads. They change speed, and the order of sums."""

BLOCK = 256  # threads of a block of elementwise work, or of a part of a row
SMALL_BLOCK = 128  # the same where the work cannot fill the GPU, and the least for reductions
BYTES_IN_FLIGHT = 16  # of one operand, that a thread of a large elementwise loop asks for at once
BUSY_THREADS = 1024  # on each multiprocessor, from which on threads are given more work each
SPREAD_THREADS = 128  # on each multiprocessor, below which vectors are shortened
POOLING_THREADS = 512  # the same for pooling
POOLING_LANES = 4  # the longest vector of windows
FILTERING_THREADS = 512  # of a depthwise convolution, that a multiprocessor must have registers for
EARLY_THREADS = 256  # on each multiprocessor, up to which a kernel lets the next one start before its own wait

TILE_BYTES = 8192  # of the widest operand in a transposing tile

TEAM_ELEMENTS = 24  # that a thread reduces, where there are rows enough
TEAM_VECTORS = 8  # the same, in vectors
TEAM_THREADS = 512  # on each multiprocessor, below which teams grow
TEAM_BYTES = 32  # of a row, that a team asks for at once at the least
ROW_LANES = 4  # neighbouring rows in a vector; half as many where the work is small
COLUMN_BYTES = 128  # of neighbouring rows, that one block reduces; half as many where the rows are few
COLUMN_BLOCK = 512  # the most threads of such a block

UNSPLIT_STEPS = 8  # vectors for each thread, beyond which a row that is read once may be split
SPLIT_THREADS = 4096  # for each multiprocessor, that long rows are split to reach
SPLIT_ELEMENTS = 6  # of a split row, that a thread takes at the least
GATHERED_TOTALS = 8  # of a row's parts, that a thread reads so that its warp needs no barrier
CACHED_BYTES = 1 << 17  # for each multiprocessor, that stay in the cache from one launch to the next

PRODUCT_STEPS = 4, 8  # of 32 bytes of weights, that a thread asks for at once: while warps can be added, and at most
PRODUCT_THREADS = 512  # on each multiprocessor, which leaves room for the next kernel to ask for its weights
PRODUCT_WARPS = 4, 16  # the fewest and the most that share a block's depth
DOUBLED_CHANNELS = 128  # for each multiprocessor, from which on a block takes two tiles

ATTENTION_THREADS = 512  # on each multiprocessor, that the keys are shared out to reach
ATTENTION_WARPS = 8  # the most in a block
UNSPLIT_KEY_TILES = 2  # for each warp, beyond which a cluster of blocks shares the keys

SCAN_ELEMENTS = 8  # neighbours that a thread of a running sum takes at once; half as many if they load one by one
UNSPLIT_TILES = 4  # of a row of running sums, beyond which it is split if the GPU needs more threads

HELD_ELEMENTS = 48  # of a row, that a thread keeps in registers
HELD_BYTES = 144  # the same, over all operands
RESIDENT_THREADS = 1024  # of a large reduction, that a multiprocessor must have registers for
STREAM_ELEMENTS = 32  # in flight for each thread, where a row does not stay in registers
