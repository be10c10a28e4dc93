# Its interface is for Cython alone: see recording.pxd.
