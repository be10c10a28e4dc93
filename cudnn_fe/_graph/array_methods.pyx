"""The operators and methods that tensors share with arrays. `_ops/arrays` says which nodes each adds."""

from cudnn_fe._backend.errors import ArgumentTypeError

cimport cython

FUNCTIONS = {}  # filled by `eager.tensor_method`


@cython.auto_pickle(False)
cdef class ArrayMethods:
    __array_ufunc__ = None  # so that NumPy's numbers leave their operators to ours

    def __hash__(self):
        return <size_t><void*>self >> 4

    def __add__(self, other):
        return FUNCTIONS["arithmetic"](self, "+", self, other)

    def __radd__(self, other):
        return FUNCTIONS["arithmetic"](self, "+", other, self)

    def __sub__(self, other):
        return FUNCTIONS["arithmetic"](self, "-", self, other)

    def __rsub__(self, other):
        return FUNCTIONS["arithmetic"](self, "-", other, self)

    def __mul__(self, other):
        return FUNCTIONS["arithmetic"](self, "*", self, other)

    def __rmul__(self, other):
        return FUNCTIONS["arithmetic"](self, "*", other, self)

    def __truediv__(self, other):
        return FUNCTIONS["arithmetic"](self, "/", self, other)

    def __rtruediv__(self, other):
        return FUNCTIONS["arithmetic"](self, "/", other, self)

    def __pow__(self, other, modulus):
        return FUNCTIONS["arithmetic"](self, "**", self, other) if modulus is None else NotImplemented

    def __rpow__(self, other, modulus):
        return FUNCTIONS["arithmetic"](self, "**", other, self) if modulus is None else NotImplemented

    def __neg__(self):
        return FUNCTIONS["negative"](self)

    def __matmul__(self, other):
        return FUNCTIONS["product"](self, self, other)

    def __rmatmul__(self, other):
        return FUNCTIONS["product"](self, other, self)

    def __lt__(self, other):
        return FUNCTIONS["comparison"](self, "<", other)

    def __le__(self, other):
        return FUNCTIONS["comparison"](self, "<=", other)

    def __gt__(self, other):
        return FUNCTIONS["comparison"](self, ">", other)

    def __ge__(self, other):
        return FUNCTIONS["comparison"](self, ">=", other)

    def __and__(self, other):
        return FUNCTIONS["logic"](self, "&", other)

    def __rand__(self, other):
        return FUNCTIONS["logic"](self, "&", other)

    def __or__(self, other):
        return FUNCTIONS["logic"](self, "|", other)

    def __ror__(self, other):
        return FUNCTIONS["logic"](self, "|", other)

    def __invert__(self):
        return FUNCTIONS["logic"](self, "~")

    def __getitem__(self, key):
        return FUNCTIONS["subscript"](self, key)

    def __contains__(self, value):
        """Or else Python would add a view of each row, and find none identical."""
        raise ArgumentTypeError("a tensor has no values until a plan runs, so `in` cannot search it; see Graph.cmp_eq")

    def astype(self, dtype):
        """The values in another type. Reals become integers by rounding towards zero."""
        return FUNCTIONS["astype"](self, dtype)

    def reshape(self, *shape):
        """The elements in row-major order, whatever their layout, under other dims. One size may be -1."""
        return FUNCTIONS["reshape"](self, shape)

    def permute(self, *axes):
        """The same axes in another order."""
        return FUNCTIONS["permute"](self, axes)

    def swapaxes(self, axis1, axis2):
        return FUNCTIONS["swapaxes"](self, axis1, axis2)

    @property
    def T(self):
        """The axes in reverse order."""
        return FUNCTIONS["transposed"](self)

    def expand(self, *shape):
        """Broadcast to these dims. A size of -1 keeps the axis as it is."""
        return FUNCTIONS["expand"](self, shape)

    def squeeze(self, axis=None):
        """Without these axes, which must have size 1; by default without all that have."""
        return FUNCTIONS["squeeze"](self, axis)

    def unsqueeze(self, axis):
        """With a new axis of size 1 at this place."""
        return FUNCTIONS["unsqueeze"](self, axis)

    def flatten(self, start_axis=0, end_axis=-1):
        """With the axes from one to another, both included, as a single axis."""
        return FUNCTIONS["flatten"](self, start_axis, end_axis)

    def split(self, sizes, axis=0):
        """Consecutive pieces, as in PyTorch: of these sizes, or all of one size but for a shorter last one."""
        return FUNCTIONS["split"](self, sizes, axis)

    def sum(self, axis=None, keepdims=False):
        """The sum over one axis, several or all. That of integers or booleans is INT64."""
        return FUNCTIONS["reduce"](self, "ADD", axis, keepdims)

    def mean(self, axis=None, keepdims=False):
        return FUNCTIONS["reduce"](self, "AVG", axis, keepdims)

    def max(self, axis=None, keepdims=False):
        return FUNCTIONS["reduce"](self, "MAX", axis, keepdims)

    def min(self, axis=None, keepdims=False):
        return FUNCTIONS["reduce"](self, "MIN", axis, keepdims)

    def argmax(self, axis=None, keepdims=False):
        """The index of the first greatest element along an axis; by default among all, in row-major order."""
        return FUNCTIONS["argmax"](self, axis, keepdims)

    def cumsum(self, axis=None):
        """The running sum along an axis; by default of all elements, in row-major order."""
        return FUNCTIONS["cumsum"](self, axis)

    def softmax(self, axis=-1):
        """Along one axis. Where all its values are -inf, the result is 0."""
        return FUNCTIONS["softmax"](self, axis)
