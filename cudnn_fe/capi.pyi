# Its interface is for Cython alone: see capi.pxd.
