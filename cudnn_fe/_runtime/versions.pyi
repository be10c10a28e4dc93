# Its interface is for Cython alone: see versions.pxd.
