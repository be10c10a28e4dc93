"""The most that cudnn_fe takes. Each is far above real use; docs/limits.md has them as a table."""

RANK = 8  # cuDNN's own
LIST_LENGTH = 64  # of dims, strides, paddings and the like
NODES = 200_000
TENSORS = 1_000_000  # that one graph declares
TABLE_LENGTH = 1 << 24  # of a table that a build computes on the host; FLOAT counts exactly up to here
NESTING = 32  # of JSON's lists and objects
JSON_BYTES = 64 << 20  # of a graph, or of a plan file's header
PROFILE_BYTES = 1 << 20
PLAN_BYTES = 1 << 40  # weights included
