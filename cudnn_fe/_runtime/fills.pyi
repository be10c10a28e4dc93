# Its interface is for Cython alone: see fills.pxd.
