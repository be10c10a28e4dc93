# Its interface is for Cython alone: see loans.pxd.
