"""What users call to fill a graph's definition."""

from cudnn_fe._backend.enums import DataType
from cudnn_fe._graph.layout import row_major

cimport cython
from cpython.weakref cimport PyWeakref_NewRef

from cudnn_fe._graph.tensor cimport Tensor_attributes, blank, flag, integers, member


def definition_of(Builder graph not None) -> Definition:
    return graph.definition


@cython.auto_pickle(False)
cdef class Builder:
    def __cinit__(self):
        self.definition = Definition.__new__(Definition)
        self.definition.context.graph = PyWeakref_NewRef(self, None)

    def _infer(self) -> None:
        self.definition.infer()

    def set_io_data_type(self, value):
        """The type of tensors that have memory and no type of their own."""
        value = member(value, DataType, "io_data_type")
        self.definition.context.change()
        self.definition.context.io_data_type = value
        return self

    def set_intermediate_data_type(self, value):
        """The type of virtual tensors that have none of their own."""
        value = member(value, DataType, "intermediate_data_type")
        self.definition.context.change()
        self.definition.context.intermediate_data_type = value
        return self

    def set_compute_data_type(self, value):
        """The type in which nodes compute, unless they have one of their own."""
        value = member(value, DataType, "compute_data_type")
        self.definition.context.change()
        self.definition.context.compute_data_type = value
        return self

    def get_io_data_type(self) -> DataType:
        return self.definition.context.io_data_type or DataType.NOT_SET

    def get_intermediate_data_type(self) -> DataType:
        return self.definition.context.intermediate_data_type or DataType.NOT_SET

    def get_compute_data_type(self) -> DataType:
        return self.definition.context.compute_data_type or DataType.NOT_SET

    def tensor(
        self, dim=None, stride=None, data_type=None, *, name=None, is_virtual=None, is_pass_by_value=None,
        uid=None, alignment=None, ragged_offset=None, reordering_type=None,
    ) -> Tensor_attributes:
        """Declare a tensor, row-major unless `stride` says otherwise. In place of `dim`, a tensor is copied."""
        cdef Tensor_attributes tensor
        if isinstance(dim, Tensor_attributes):
            tensor = (<Tensor_attributes>dim).copy()
        else:
            tensor = blank(None, "")
            if dim is not None:
                tensor.dim = tensor.declared_dim = integers(dim, "dim")
                if stride is None:
                    stride = row_major(tensor.dim)
        if stride is not None:
            tensor.stride = tensor.declared_stride = integers(stride, "stride")
        if data_type is not None:
            tensor.data_type = tensor.declared_type = member(data_type, DataType, "data_type")
        if name is not None:
            tensor.set_name(name)
        if is_virtual is not None:
            tensor.is_virtual = flag(is_virtual, "is_virtual")
        if is_pass_by_value is not None:
            tensor.is_pass_by_value = flag(is_pass_by_value, "is_pass_by_value")
        if uid is not None:
            tensor.set_uid(uid)
        if alignment is not None:
            tensor.set_alignment(alignment)
        if ragged_offset is not None:
            tensor.set_ragged_offset(ragged_offset)
        if reordering_type is not None:
            tensor.set_reordering_type(reordering_type)
        self.definition.declare(tensor)
        return tensor
