"""The peer's integer handles. Ours is a token for a GPU and a stream; cuDNN's own handles belong to the threads."""

from itertools import count

from cudnn_fe._api.dialect import get_device
from cudnn_fe.compat._errors import UsageError

cimport cython
from cpython.number cimport PyNumber_Index

from cudnn_fe._api.dialect cimport stream_of

cdef dict handles = {}
cdef object numbers = count(1 << 16)


@cython.final
@cython.auto_pickle(False)
cdef class Handle:
    pass


cdef Handle handle_of(object number):
    handle = handles.get(number)
    if handle is None:
        handle = handles.get(PyNumber_Index(number))
        if handle is None:
            raise UsageError(f"{number} is no handle: it was destroyed, or did not come from this create_handle")
    return <Handle>handle


def find(number) -> Handle:
    return handle_of(number)


def create_handle() -> int:
    """A handle for the current GPU, on its default stream."""
    cdef Handle handle = Handle()
    handle.device, number = get_device().index, next(numbers)
    handles[number] = handle
    return number


def destroy_handle(handle) -> None:
    handle_of(handle)
    del handles[PyNumber_Index(handle)]


def set_stream(handle, stream) -> None:
    handle_of(handle).stream = stream_of(stream)


def get_stream(handle) -> int:
    return <size_t>handle_of(handle).stream
