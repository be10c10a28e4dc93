"""A step: a cuDNN plan or a module of our kernels, with the source of each pointer that it takes."""

from collections import namedtuple

# The kinds of source. The datum of an argument is its slot's index, and that of data is the bytes.
ARGUMENT, HOST_DATA, DEVICE_DATA, WORKSPACE = "argument", "host data", "device data", "workspace"
FOLDED = "folded"  # the constants that a plan computes for itself, in the last slot
WORKSPACE_ALIGNMENT = 256

Source = namedtuple("Source", "uid kind datum offset")
Source.__doc__ = """Where a pointer comes from, and how many bytes further on. cuDNN knows it by its `uid`."""

Step = namedtuple("Step", "code sources workspace_offset after overrides is_fenced", defaults=(0, (), (), False))
Step.__doc__ = """`code` is the descriptor of a cuDNN plan, or a `Module`, whose kernels take the sources in order.

Its scratch memory begins at `workspace_offset`. `after` lists the earlier steps that must finish first; the others
may overlap this one. `overrides` has (uid, dims, strides) for each tensor that is not as the cuDNN plan was built.
A step that `is_fenced` does not start until the kernels before it have ended.
"""
