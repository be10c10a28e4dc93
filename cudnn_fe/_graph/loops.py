"""What one kernel of ours computes: loops over positions, in which values are loaded, combined and stored.

The scheduler writes these, and the kernel generator reads them. All are plain values without names, so equal kernels
compare equal.
"""

from __future__ import annotations

from typing import NamedTuple

from cudnn_fe._backend.enums import DataType, PaddingMode, PointwiseMode, ReductionMode, ResampleMode

Ratio = tuple[int, int]  # a numerator and a positive denominator
MOST_ROWS = 16  # of a loop with dot products


class Operand(NamedTuple):
    """A parameter of the kernel: an address, or with `by_value` one element. No operand is both read and written.

    `alignment` is in bytes. A constant is written by nobody while the plan lives.
    """

    data_type: DataType
    alignment: int = 16
    by_value: bool = False
    is_constant: bool = False


class Index(NamedTuple):
    """`first` plus each coordinate of the loop's position times its stride. As a value it is an INT64."""

    stride: tuple[int, ...]
    first: int = 0


class Number(NamedTuple):
    value: int | float
    data_type: DataType


class Load(NamedTuple):
    """The element of an operand at an index."""

    operand: int
    index: Index  # type: ignore[assignment]


class Pick(NamedTuple):
    """A coordinate that an earlier value gives, on an axis of `size` elements that lie `step` apart.

    A negative one counts from the end. If it is out of range even so, no memory is touched.
    """

    coordinate: int
    size: int
    step: int


class Gather(NamedTuple):
    """The element of an operand at an index plus a pick, or 0 if that is out of range."""

    operand: int
    index: Index  # type: ignore[assignment]
    pick: Pick


class Apply(NamedTuple):
    """A pointwise function of earlier values, computed in `compute_type` and rounded to `data_type`.

    `options` has the (name, value) of each option of the mode, such as `relu_lower_clip`.
    """

    mode: PointwiseMode
    inputs: tuple[int, ...]
    compute_type: DataType
    data_type: DataType
    options: tuple[tuple[str, float], ...] = ()


class Reduce(NamedTuple):
    """An earlier value, combined over the loop's reduced axes in `compute_type`, and rounded to `data_type`.

    A MAX with a `position`, which is an earlier Index, gives the least position that has the maximum.
    """

    mode: ReductionMode
    input: int
    compute_type: DataType
    data_type: DataType
    position: int | None = None


class Scan(NamedTuple):
    """The running sum of an earlier value along the reduced axes, in row-major order. Its loop reduces nothing else."""

    input: int
    compute_type: DataType
    data_type: DataType


class WindowAxis(NamedTuple):
    """One spatial axis of a resampling. `position` is the result's coordinate; `size` and `step` are the input's."""

    position: Index
    size: int
    step: int
    window: Ratio
    stride: Ratio
    pre_padding: Ratio
    dilation: int = 1
    filter_step: int = 0


class Resample(NamedTuple):
    """A window of an operand, pooled or interpolated. `image` leads to the element whose spatial coordinates are 0.

    With `gives_position`, the value is the row-major position of the window's first maximum. With a `filter` and no
    mode, it is the window's sum under the weights that start at that load: a depthwise convolution.
    """

    mode: ResampleMode | None
    padding_mode: PaddingMode
    operand: int
    image: Index
    axes: tuple[WindowAxis, ...]
    compute_type: DataType
    data_type: DataType
    gives_position: bool = False
    filter: Load | None = None


class Dot(NamedTuple):
    """The sum, in FLOAT, of the products of `depth` neighbouring elements of two operands, from these loads on.

    The left one has 16 bits, and the right one that type or 8 bits. Its loop reduces no axis, and all loops of its
    kernel have dots. A loop's dots share their left load, which moves from row to row, and a right operand that all
    rows share.
    """

    left: Load
    right: Load
    depth: int
    data_type: DataType


Value = Index | Number | Load | Gather | Apply | Reduce | Scan | Resample | Dot


class Store(NamedTuple):
    """A value, rounded to the operand's type.

    If the value is the same along the reduced axes, the index may have strides of 0 there, and is written once.
    Only a loop without reduced axes has a `pick`. Of the values that it sends to one element, any may stay.
    """

    operand: int
    index: Index  # type: ignore[assignment]
    value: int
    pick: Pick | None = None


class Loop(NamedTuple):
    """Every position within `dim`, in any order. A value refers to earlier ones by their places in `values`."""

    dim: tuple[int, ...]
    reduced: tuple[int, ...]  # axes
    values: tuple[Value, ...]
    stores: tuple[Store, ...]


class Preparation(NamedTuple):
    """A loop with few rows that fills the left factor of a kernel's dots. That array is the operand after the last."""

    loop: Loop
    data_type: DataType
    elements: int


class Attention(NamedTuple):
    """softmax(scale * q . k + bias) . v, with the scores' `dim`: batch, heads of keys, heads in a group, queries, keys.

    From a load, the rows of `q` and `k` have `depth` neighbours, and those of `v` and of the result `o` have `size`.
    The counts and the band hide keys as in `sdpa`. A row that sees no key gives zeros.
    """

    dim: tuple[int, ...]
    q: Load
    k: Load
    v: Load
    o: Load
    bias: Load | None
    query_count: Load | None
    key_count: Load | None
    depth: int
    size: int
    scale: float
    left_bound: int | None
    right_bound: int | None
    is_bottom_right: bool


class Kernel(NamedTuple):
    """Loops that do not depend on each other. No element is stored twice, but several loops may write one operand.

    A kernel with `attention` has no loops.
    """

    operands: tuple[Operand, ...]
    loops: tuple[Loop, ...]
    preparation: Preparation | None = None
    attention: Attention | None = None
