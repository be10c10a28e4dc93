"""What is asked of the caller's array library, which the caller has imported already."""

from __future__ import annotations

import sys
from functools import partial

from cudnn_fe._backend.log import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

ALLOCATING = ("torch", "cupy")


def allocator(
    library: str, device: int, dim: tuple[int, ...], stride: tuple[int, ...], dtype_name: str, size: int
) -> Callable[[], Any]:
    """A function that makes an uninitialised array of `size` bytes, on the library's current stream."""
    module = sys.modules[library]
    if library == "torch":
        return _torch_allocator(module, device, dim, stride, getattr(module, dtype_name))

    import ml_dtypes

    dtype = module.dtype(getattr(ml_dtypes, dtype_name, dtype_name))
    strides = tuple(step * dtype.itemsize for step in stride)
    cuda, ndarray = module.cuda, module.ndarray

    def allocate() -> Any:
        if cuda.runtime.getDevice() == device:
            return ndarray(dim, dtype, cuda.alloc(size), strides)
        with cuda.Device(device):
            return allocate()

    return allocate


def _torch_allocator(
    torch: Any, device: int, dim: tuple[int, ...], stride: tuple[int, ...], dtype: Any
) -> Callable[[], Any]:
    """The function that Inductor's code allocates with takes half as long, but knows only the current device."""
    anywhere = partial(torch.empty_strided, dim, stride, dtype=dtype, device=torch.device("cuda", device))
    try:
        here = partial(torch._C._dynamo.guards._empty_strided_cuda, dim, stride, dtype)  # noqa: SLF001
    except AttributeError:
        return anywhere
    if torch.cuda.device_count() == 1:
        return here
    return lambda: here() if torch.cuda.current_device() == device else anywhere()


def allocate_on(library: str, device: int, stream: int, allocators: list[Callable[[], Any]]) -> list[Any]:
    """Memory pools reuse a block in the order of the stream that it was allocated on, so that must be ours."""
    cuda = sys.modules[library].cuda
    if library == "torch":
        with cuda.stream(cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)):
            return [allocate() for allocate in allocators]
    wrap = getattr(cuda.Stream, "from_external", None)
    with cuda.Device(device), wrap(_Handle(stream)) if wrap else cuda.ExternalStream(stream):
        return [allocate() for allocate in allocators]


def version_raiser(library: str | None) -> Callable[[Iterable[Any]], object] | None:
    """What raises the version counters of some of a library's arrays, if they have any."""
    if library != "torch":
        return None
    torch = sys.modules["torch"]
    if torch.__version__ >= (2, 6):
        return torch._C._increment_version  # type: ignore[no-any-return]  # noqa: SLF001  (its wrapper is twice as slow)
    increment = getattr(getattr(torch.autograd, "graph", None), "increment_version", None)
    return increment and (lambda arrays: [increment(array) for array in arrays if not array.is_inference()])


def current_stream(library: str, device: int) -> Any:
    """The library's stream object, if the stream dies with it."""
    return sys.modules["cupy"].cuda.get_current_stream(device) if library == "cupy" else None


def known_streams(device: int) -> list[int]:
    """The handles of this thread's current streams, and of the one on which PyTorch captures by default."""
    torch, cupy = (getattr(sys.modules.get(name), "cuda", None) for name in ALLOCATING)
    handles = [] if cupy is None else [cupy.get_current_stream(device).ptr]
    if torch is not None and torch.is_initialized():
        streams = torch.current_stream(device), getattr(torch.graph, "default_capture_stream", None)
        handles += [stream.cuda_stream for stream in streams if stream is not None]
    return handles


def warn_of_lost_gradients(labels: Sequence[str], arguments: Sequence[Any]) -> None:
    torch: Any = sys.modules.get("torch")
    for label, array in zip(labels, arguments, strict=True):
        if hasattr(torch, "Tensor") and isinstance(array, torch.Tensor) and array.requires_grad:
            if torch.is_grad_enabled():
                remedy = "use torch.no_grad(), detach() or a torch.autograd.Function"
                warn("%s requires a gradient, but autograd does not record a plan's calls; %s", label, remedy)
            return


class _Handle:
    def __init__(self, stream: int) -> None:
        self.stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream
