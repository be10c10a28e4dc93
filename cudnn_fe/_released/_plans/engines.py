"""Where pickles of release 0.1.0 find this class."""

from cudnn_fe._cudnn.engines import KernelCache as KernelCache
