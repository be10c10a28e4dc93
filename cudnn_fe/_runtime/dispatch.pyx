"""Finds the plan for a call from the shapes, strides and types of its arrays, and launches it."""

from cudnn_fe._backend.errors import BindingError

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from cudnn_fe._runtime.arrays cimport MAX_RANK, Reader, View, on_host, reader_of
from cudnn_fe._runtime.launcher cimport Launcher

cdef enum:
    MOST_ARGUMENTS = 64


@cython.auto_pickle(False)
cdef class Dispatcher:
    """A subclass gives `_miss(arguments)`, which returns the plan for arguments of a kind not seen before, and
    `_in_order(arguments, keywords)`, which returns them all by position."""

    cdef dict plans
    cdef public Py_ssize_t _capacity
    cdef object __weakref__

    def __cinit__(self):
        self.plans, self._capacity = {}, 4096

    def __call__(self, /, *arguments, stream=None, workspace=None, **keywords):
        cdef uint64_t addresses[MOST_ARGUMENTS]
        if keywords:
            arguments = self._in_order(arguments, keywords)
        return self.find(arguments, addresses).call(arguments, stream, workspace, addresses)

    def plan(self, /, *arguments, **keywords):
        """The plan for arguments like these, built now if need be. Use it to warm up, `execute` or `bind`."""
        cdef uint64_t addresses[MOST_ARGUMENTS]
        return self.find(self._in_order(arguments, keywords) if keywords else arguments, addresses)

    cdef Launcher find(self, tuple arguments, uint64_t* addresses):
        """`addresses` gets that of each array which the signature vouches for, and 0 for any other argument."""
        cdef int64_t signature[MOST_ARGUMENTS * (2 * MAX_RANK + 1)]
        cdef Py_ssize_t index, length = 0
        cdef Reader reader
        cdef View view
        if len(arguments) > MOST_ARGUMENTS:
            raise BindingError(f"a function takes at most {MOST_ARGUMENTS} arguments, not {len(arguments)}")
        for index in range(len(arguments)):
            argument, addresses[index] = arguments[index], 0
            if type(argument) is float or type(argument) is int:
                signature[length] = -1 - (type(argument) is int)
                length += 1
                continue
            reader = reader_of(argument)
            if type(reader) is Reader and hasattr(argument, "dtype"):  # a NumPy scalar
                signature[length] = -3 - <unsigned>hash(argument.dtype)
                length += 1
                continue
            try:
                reader.read(argument, &view, NULL)
            except Exception as error:
                raise BindingError(f"argument {index} cannot be used: {error}") from error
            signature[length] = (
                <int64_t>view.element << 28 | view.rank << 24 | (view.device_type & 255) << 16 | view.device_id & 65535
            )
            memcpy(signature + length + 1, view.shape, view.rank * 8)
            memcpy(signature + length + 1 + view.rank, view.strides, view.rank * 8)
            length += 1 + 2 * view.rank
            if reader.has_streams and not on_host(&view):  # others are read again, for the stream of the launch
                addresses[index] = view.address
        key = PyBytes_FromStringAndSize(<char*>signature, length * 8)
        plan = self.plans.get(key)
        if plan is None:
            plan = self._miss(arguments)
            if not isinstance(plan, Launcher):
                raise TypeError("_miss must return a plan")
            while self.plans and len(self.plans) >= self._capacity:
                self.plans.pop(next(iter(self.plans)), None)
            self.plans[key] = plan
        return <Launcher>plan
