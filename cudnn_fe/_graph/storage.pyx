"""Where a tensor's data is, when calls do not supply it. Users do not see this side of a tensor."""

cimport cython

from cudnn_fe._graph.tensor cimport Tensor_attributes


@cython.final
@cython.auto_pickle(False)
cdef class Storage:
    cdef Tensor_attributes tensor

    def __cinit__(self, Tensor_attributes tensor not None):
        self.tensor = tensor

    @property
    def array(self):
        """The array of a constant or a state, or None."""
        return self.tensor.array

    @array.setter
    def array(self, value):
        self.tensor.array = value

    @property
    def is_frozen(self):
        """Whether a constant's values never change, so that work on them can be done once."""
        return self.tensor.is_frozen

    @is_frozen.setter
    def is_frozen(self, value):
        self.tensor.is_frozen = value

    @property
    def is_state(self):
        """Whether calls may write the array in place."""
        return self.tensor.is_state

    @is_state.setter
    def is_state(self, value):
        self.tensor.is_state = value

    @property
    def contents(self):
        """Bytes that the plan keeps on the device, or None."""
        return self.tensor.contents

    @contents.setter
    def contents(self, value):
        self.tensor.contents = value

    @property
    def workspace_size(self):
        """The bytes that an intermediate takes in the workspace."""
        return self.tensor.workspace_size

    @workspace_size.setter
    def workspace_size(self, value):
        self.tensor.workspace_size = value

    @property
    def base(self):
        """The tensor whose memory this one views, from `byte_offset` on, or None."""
        return self.tensor.base

    @property
    def root(self):
        """The base, or else the tensor itself."""
        return self.tensor.root()

    @property
    def byte_offset(self):
        return self.tensor.byte_offset
