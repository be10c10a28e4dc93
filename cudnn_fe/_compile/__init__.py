"""The pipeline from a graph to steps, with its gate, autotuning, caches and files."""
