# Its interface is for Cython alone: see streams.pxd.
