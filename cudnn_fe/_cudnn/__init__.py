"""A part as a cuDNN step: lowering, heuristics, and the table of faults."""
