"""Runs a build of cuDNN's once, on data of our own, and holds it to the reference."""
