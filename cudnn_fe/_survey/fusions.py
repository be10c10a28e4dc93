"""Seeded graphs of about one fusion: a core and pointwise operations around it, in layouts that engines misread."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, cast

from cudnn_fe._api.graph import Graph
from cudnn_fe._backend.enums import DataType, ReductionMode, ResampleMode
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._graph.builder import definition_of
from cudnn_fe._graph.layout import Shape, channels_last, packed, row_major
from cudnn_fe._graph.tensor import Tensor_attributes as Tensor

Layout = Callable[[Shape], Shape]
Ranges = dict[Tensor, tuple[float, float]]
HALF, BFLOAT16, FLOAT = DataType.HALF, DataType.BFLOAT16, DataType.FLOAT
SIZES = [1, 2, 3, 4, 5, 8, 8, 8, 16, 16, 24, 40, 72, 136]
ALIGNED = [8, 8, 16, 24, 32, 64, 72, 136]
ACTIVATIONS: list[tuple[str, dict[str, float]]]
ACTIVATIONS = [(name, {}) for name in "relu relu tanh sigmoid elu gelu gelu_approx_tanh swish softplus".split()] + [
    ("relu", {"relu_lower_clip": -0.5, "relu_upper_clip": 0.75}),
    ("relu", {"relu_upper_clip": 0.5}),
    ("relu", {"relu_lower_clip_slope": 0.25}),
    ("elu", {"elu_alpha": 0.25}),
    ("swish", {"swish_beta": 3.0}),
    ("softplus", {"softplus_beta": 3.0}),
]
CORES = "none none matmul matmul matmul matmul matmul fprop fprop fprop dgrad wgrad norm norm norm pooling".split()
NORMS = ["layernorm", "rmsnorm"] * 3 + ["instancenorm", "batchnorm"]
NORMS += ["layernorm_backward", "rmsnorm_backward", "batchnorm_backward"]
STEPS = ["activation", "binary"] * 4 + "bias bias unary backward select index residual widening rounding".split()


def column_major(dim: Shape) -> Shape:
    """Row-major, but with the last two axes swapped."""
    stride = row_major((*dim[:-2], dim[-1], dim[-2]))
    return (*stride[:-2], stride[-1], stride[-2])


class Fusion:
    def __init__(self, seed: int, device: int | DeviceProfile) -> None:
        self.rng = rng = random.Random(seed)
        self.g = Graph(f"fusion {seed}", rng.choice([HALF, HALF, HALF, BFLOAT16, FLOAT]), device=device)
        self.oddness = rng.choice([0, 0.15, 0.15, 0.4])
        self.layout: Layout = row_major
        self.given: Ranges = {}
        self.images: list[Tensor] = []

    def method(self, name: str) -> Callable[..., Tensor]:
        return cast("Callable[..., Tensor]", getattr(self.g, name))

    def is_odd(self) -> bool:
        return self.rng.random() < self.oddness

    def size(self) -> int:
        return self.rng.choice(SIZES if self.is_odd() else ALIGNED)

    def stride(self, dim: Shape, layout: Layout | None = None) -> Shape:
        rng, layout = self.rng, layout or self.layout
        if not self.is_odd():
            return layout(dim)
        roomy = layout(tuple(size + rng.choice([0, 0, 1, 8, 8]) for size in dim))
        permuted = packed(dim, rng.sample(range(len(dim)), len(dim)))
        return rng.choice([roomy, roomy, roomy, permuted, permuted, tuple(2 * step for step in layout(dim))])

    def input(
        self, dim: Sequence[int], data_type: DataType | None = None, layout: Layout | None = None, terms: int = 0
    ) -> Tensor:
        """With `terms`, it is a factor in a sum of so many products, which then stays near 1."""
        x = self.g.tensor(dim, self.stride(tuple(dim), layout), data_type)
        if terms:
            self.given[x] = -((3 / terms) ** 0.5), (3 / terms) ** 0.5
        return x

    def operand(self, x: Tensor, axes: Sequence[int] = ()) -> Tensor:
        """One that broadcasts to x."""
        rng = self.rng
        axes = axes or rng.choice([range(len(x.dim)), [axis for axis in range(len(x.dim)) if rng.random() < 0.5]])
        data_type = rng.choice([None, None, FLOAT])
        return self.input([size if axis in axes else 1 for axis, size in enumerate(x.dim)], data_type)

    def factor(self, x: Tensor) -> Tensor:
        """Sometimes with a prologue."""
        self.images.append(x)
        if self.rng.random() < 0.2:
            x = getattr(self, self.rng.choice(["activation", "binary", "bias", "quotient", "select"]))(x)
            x.set_data_type(self.g.get_io_data_type())
        return x

    def none(self) -> Tensor:
        rank = self.rng.choice([3, 3, 4, 4, 5])
        self.layout = row_major if rank == 3 else channels_last
        return self.input([self.rng.choice(SIZES if rank == 3 else SIZES[: 14 - rank]) for _ in range(rank)])

    def matmul(self) -> Tensor:
        rng, (m, n, k) = self.rng, (self.size() for _ in range(3))
        batch, m, k = rng.choice([1, 1, 2, 3]), rng.choice([m, m, m, 1, 5, 300]), rng.choice([k, k, n, n, 128, 2048])
        a = self.input([rng.choice([batch] * 5 + [1]), m, k], layout=rng.choice([row_major] * 4 + [column_major]))
        b = self.input([rng.choice([batch, 1]), k, n], layout=rng.choice([row_major, column_major]), terms=k)
        return self.g.matmul(self.factor(a), b if rng.random() < 0.7 else self.factor(b))

    def geometry(self) -> tuple[list[int], list[int], list[int], dict[str, Any]]:
        rng, self.layout = self.rng, channels_last if self.rng.random() < 0.9 else row_major
        spatial, groups = rng.choice([2] * 8 + [1, 3]), rng.choice([1] * 7 + [2])
        batch, channels, filters = rng.choice([1, 2, 3]), min(self.size(), 72), min(self.size(), 72) * groups
        filters = rng.choice([filters, filters, channels * groups])
        window, step, padding = rng.choice([(1, 1, 0), (1, 1, 0), (3, 1, 1), (3, 1, 0), (3, 2, 1)])
        image = [rng.choice([3, 4, 5, 8, 8 if spatial == 3 else 19]) for _ in range(spatial)]
        result = [1 + (size + 2 * padding - window) // step for size in image]
        dims = [batch, channels * groups, *image], [filters, channels] + [window] * spatial, [batch, filters, *result]
        return *dims, {"padding": [padding] * spatial, "stride": [step] * spatial}

    def fprop(self) -> Tensor:
        x, w, _, options = self.geometry()
        return self.g.conv_fprop(self.factor(self.input(x)), self.input(w, terms=math.prod(w[1:])), **options)

    def dgrad(self) -> Tensor:
        x, w, y, options = self.geometry()
        return self.g.conv_dgrad(self.input(y), self.input(w, terms=math.prod(w) // w[1]), **options).set_dim(x)

    def wgrad(self) -> Tensor:
        x, w, y, options = self.geometry()
        dy = self.input(y, terms=math.prod(y) // y[1])
        return self.g.conv_wgrad(dy, self.factor(self.input(x)), **options).set_dim(w)

    def norm(self) -> Tensor:
        rng, kind = self.rng, self.rng.choice(NORMS)
        if is_image := kind.startswith(("instance", "batch")):
            self.layout, dim = channels_last, [rng.choice([1, 2]), self.size(), 4, rng.choice([3, 8])]
            parameter = [1, dim[1], 1, 1]
        else:
            dim = [rng.choice(SIZES[:9]) for _ in range(rng.choice([1, 2]))] + [max(self.size(), 4)]
            parameter = [1] * (len(dim) - 1) + dim[-1:]
        x, data_type = self.factor(self.input(dim)), FLOAT if is_image else rng.choice([None, FLOAT])
        scale, method = self.input(parameter, data_type), getattr(self.g, kind)
        if not kind.endswith("backward"):
            return cast(Tensor, method(x, scale, self.input(parameter, data_type), 0.1)[0])
        names = ["inv_variance"] + ["mean"] * ("rms" not in kind)
        statistics = {name: self.input(parameter if is_image else [*dim[:-1], 1], FLOAT) for name in names}
        return cast(Tensor, method(x, self.input(dim), scale, **statistics)[0])

    def pooling(self) -> Tensor:
        rng, self.layout = self.rng, channels_last
        x = self.input([rng.choice([1, 2]), self.size(), rng.choice([4, 7]), rng.choice([4, 7])])
        mode = ResampleMode[rng.choice(["MAXPOOL", "AVGPOOL_INCLUDE_PADDING", "AVGPOOL_EXCLUDE_PADDING"])]
        window, step, padding = ([value] * 2 for value in rng.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1)]))
        return self.g.resample(self.factor(x), resampling_mode=mode, window=window, stride=step, padding=padding)[0]

    def activation(self, x: Tensor) -> Tensor:
        name, options = self.rng.choice(ACTIVATIONS)
        return self.method(name)(x, **options)

    def unary(self, x: Tensor) -> Tensor:
        return self.method(self.rng.choice(["abs", "neg", "sin", "cos", "erf", "identity"]))(x)

    def binary(self, x: Tensor) -> Tensor:
        other = self.rng.choice([0.5, x] + [None] * 6) or self.operand(x)
        name = self.rng.choice(["add", "add", "mul", "mul", "sub", "max", "min", "add_square"])
        return self.method(name)(*self.rng.sample([x, other], 2))

    def quotient(self, x: Tensor) -> Tensor:
        self.given[divisor := self.operand(x)] = 1, 2
        return self.g.div(x, divisor)

    def residual(self, x: Tensor) -> Tensor:
        return self.g.add(x, next((image for image in self.images if image.dim == x.dim), None) or self.input(x.dim))

    def widening(self, x: Tensor) -> Tensor:
        return self.g.add(x, self.input([size if size > 1 else self.rng.choice([1, 3]) for size in x.dim]))

    def rounding(self, x: Tensor) -> Tensor:
        return self.g.identity(x).set_data_type(self.g.get_io_data_type())

    def bias(self, x: Tensor) -> Tensor:
        return self.g.add(x, self.operand(x, [1 if self.layout is channels_last else len(x.dim) - 1]))

    def backward(self, x: Tensor) -> Tensor:
        """The forward input is an argument, since rounding would move it across a ReLU's step."""
        name, options = self.rng.choice(ACTIVATIONS)
        return self.method(f"{name}_backward")(x, self.operand(x), **options)

    def select(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = (mask or self.g.cmp_gt(self.operand(x), 0.0)).set_data_type(DataType.BOOLEAN)
        return self.g.binary_select(*self.rng.sample([x, self.rng.choice([0.25, None]) or self.operand(x)], 2), mask)

    def index(self, x: Tensor) -> Tensor:
        return self.select(x, self.g.cmp_lt(self.g.gen_index(x, axis=self.rng.randrange(len(x.dim))), 1.0))

    def reduction(self, x: Tensor) -> Tensor:
        mode = ReductionMode[self.rng.choice(["ADD", "ADD", "MAX", "MIN", "AMAX", "AVG"])]
        dim = [self.rng.choice([1, size]) for size in x.dim]
        x = self.g.abs(x) if mode.name in ("ADD", "AVG") else x  # a sum that cancels has no relative accuracy
        return self.g.reduction(x, mode=mode).set_dim(dim).set_data_type(FLOAT)


def random_fusion(seed: int, device: int | DeviceProfile) -> tuple[Graph, list[Tensor], Ranges]:
    """A graph, its outputs, and the ranges of some inputs' values."""
    fusion = Fusion(seed, device)
    g, rng, core = fusion.g, fusion.rng, fusion.rng.choice(CORES)
    chain = [getattr(fusion, core)()]
    steps = [rng.choice(STEPS) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]) or core == "none")]
    for step in steps + ["reduction"] * (rng.random() < 0.15):
        definition_of(g).resolve()
        chain.append(getattr(fusion, step)(chain[-1]))
    second = rng.choice(chain[core == "none" :] + chain[-1:] * 6)
    outputs = list(dict.fromkeys([chain[-1], second if rng.random() < 0.9 else fusion.activation(rng.choice(chain))]))
    definition_of(g).resolve()
    for y in outputs:
        y.set_output(True).set_stride(fusion.stride(y.dim))
        if rng.random() < 0.15:
            y.set_data_type(FLOAT)
    g.validate()
    return g, outputs, fusion.given
