"""A graph as parts: one file for each pass, in the order of `passes.py`. It calls no library."""
