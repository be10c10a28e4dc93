# What a user's Cython module may do with cudnn_fe.capi.

from libc.time cimport time
from posix.unistd cimport usleep

from cudnn_fe.capi cimport launch, prepare


cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_exchange(atomic_int*, int)
    int atomic_load(atomic_int*)

cdef enum:
    IDLE, WAITING, HELD, DONE

cdef atomic_int stage = IDLE


def prepared(call):
    return prepare(call)


def serve_prepared(prepared, int count):
    with nogil:
        for _ in range(count):
            launch(prepared)


def serve_once_the_gil_is_held(prepared, int count):
    with nogil:
        atomic_exchange(&stage, WAITING)
        reaches(HELD)
        for _ in range(count):
            launch(prepared)
        atomic_exchange(&stage, DONE)


def hold_the_gil():
    """Whether the other thread finished meanwhile."""
    with nogil:
        reaches(WAITING)
    atomic_exchange(&stage, HELD)
    return reaches(DONE)


cdef bint reaches(int wanted) noexcept nogil:
    deadline = time(NULL) + 10
    while atomic_load(&stage) != wanted and time(NULL) < deadline:
        usleep(100)
    return atomic_load(&stage) == wanted
