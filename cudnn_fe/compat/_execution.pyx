"""The peer's `execute` and its kin, which find the call for a plan, a GPU and some shapes."""

from cudnn_fe._api.dialect import embed
from cudnn_fe.compat._errors import UsageError, translated

cimport cython
from cpython.number cimport PyNumber_Index

from cudnn_fe._api.dialect cimport KeyedCall
from cudnn_fe.compat._handles cimport Handle, handle_of

cdef enum:
    MOST_CALLS = 1024

cdef object put_in_graph = translated(embed)


cdef tuple frozen(object lists):
    return tuple([tuple(values) for values in lists])


@cython.auto_pickle(False)
cdef class Executor:
    """The base of `pygraph`, whose `_call_for(index, device, overrides)` is asked once for each way to run."""

    cdef public Handle _handle
    cdef KeyedCall usual  # for the chosen plan, without overrides
    cdef dict calls

    def __cinit__(self):
        self.calls = {}

    def execute(
        self, tensor_to_device_buffer=None, workspace=None, handle=None, override_uids=None, override_shapes=None,
        override_strides=None, tensor_uids=None, *, tensor_dict=None,
    ) -> None:
        """Run the chosen plan on the handle's stream.

        The buffers are a dict by tensors, uids or names, or a list in the order of `tensor_uids`. Each is an array or
        an address. Without a workspace, ours is used.
        """
        cdef Handle where = self._handle if handle is None else handle_of(handle)
        cdef KeyedCall call = self.find(None, where, override_uids, override_shapes, override_strides)
        buffers = tensor_to_device_buffer if tensor_dict is None else tensor_dict
        call.run(buffers, tensor_uids, workspace, NULL if where is None else where.stream, NULL)

    def execute_plan_at_index(
        self, tensor_to_device_buffer=None, workspace=None, index=0, handle=None, override_uids=None,
        override_shapes=None, override_strides=None, tensor_uids=None, *, tensor_dict=None,
    ) -> None:
        cdef Handle where = self._handle if handle is None else handle_of(handle)
        cdef KeyedCall call = self.find(PyNumber_Index(index), where, override_uids, override_shapes, override_strides)
        buffers = tensor_to_device_buffer if tensor_dict is None else tensor_dict
        call.run(buffers, tensor_uids, workspace, NULL if where is None else where.stream, NULL)

    def populate_cuda_graph(self, handle, variant_pack, workspace, cuda_graph) -> None:
        """Put a call into an empty CUDA graph, which then keeps the plan alive."""
        call = self.find(None, handle_of(handle), None, None, None)
        put_in_graph(call, variant_pack, workspace, cuda_graph, False)

    def update_cuda_graph(self, handle, variant_pack, workspace, cuda_graph) -> None:
        """Give a populated CUDA graph other buffers. Update or instantiate its executable again afterwards."""
        call = self.find(None, handle_of(handle), None, None, None)
        put_in_graph(call, variant_pack, workspace, cuda_graph, True)

    def _plan(self, index, handle=None, uids=None, shapes=None, strides=None):
        return self.find(index, None if handle is None else handle_of(handle), uids, shapes, strides).plan

    def _forget_plans(self) -> None:
        self.usual, self.calls = None, {}

    cdef KeyedCall find(self, object index, Handle where, object uids, object shapes, object strides):
        cdef KeyedCall call = self.usual
        cdef bint overrides = uids is not None or shapes is not None or strides is not None
        if call is not None and index is None and not overrides:
            if where is None or where.device == call.device:
                return call
        key = (
            index, None if where is None else where.device,
            (tuple(uids or ()), frozen(shapes or ()), frozen(strides or ())) if overrides else None,
        )
        call = self.calls.get(key)
        if call is None:
            call = <KeyedCall?>self._call_for(*key)
            if where is not None and where.device != call.device:
                raise UsageError(f"the handle is for GPU {where.device}, but the plan for GPU {call.device}")
            if len(self.calls) >= MOST_CALLS:
                del self.calls[next(iter(self.calls))]
            self.calls[key] = call
        if index is None and not overrides and call.has_gpu:
            self.usual = call
        return call
