"""cuDNN and the CUDA driver: loading, status checks, descriptors, devices."""

import sys

# A free-threaded Python turns the GIL on for our modules, unless it was told not to.
if getattr(sys.flags, "gil", None) == 0:
    raise ImportError("cudnn_fe needs the GIL; run Python without PYTHON_GIL=0 and -X gil=0")
