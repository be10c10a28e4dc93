# Its interface is for Cython alone: see process.pxd.
