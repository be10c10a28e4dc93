"""The kinds of operation that several packages treat alike, by their tags."""

VIEWS = ("SLICE", "RESHAPE", "TRANSPOSE", "VIEW")  # Y has elements of X, under other axes
WRITES = ("INDEX_COPY", "SCATTER")  # Y is X with some elements replaced, in place if X is a state
