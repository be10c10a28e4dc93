"""A graph as parts: one file for each pass. It is told what cuDNN may take, and calls no library."""
