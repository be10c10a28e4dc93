# The part of dialect.py that is for Cython.

from cudnn_fe._runtime.arrays cimport stream_of
from cudnn_fe._runtime.keyed cimport KeyedCall
