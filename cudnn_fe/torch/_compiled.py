"""`convert`, `compile` and `load`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NoReturn

import torch

import cudnn_fe as fe
from cudnn_fe.torch import _file
from cudnn_fe.torch._calls import Variants, signature, tensors_in
from cudnn_fe.torch._constants import SharedArrays
from cudnn_fe.torch._export import export
from cudnn_fe.torch._launching import Launch
from cudnn_fe.torch._whole import Whole

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Device = int | fe.DeviceProfile | None


class CompiledModule:
    """What `compile` and `load` return. Call it as the module is called, from any thread."""

    def __init__(self, signature: str, first: Launch, build: Callable[[Args, Kwargs], Launch] | None) -> None:
        self._signature, self._first, self._build = signature, first, build
        self._launches: Variants[Launch] = Variants()
        self._only: Launch | None = None  # while all calls are alike, the plan's own checks save making a key

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (only := self._only) is not None and not kwargs and _are_plain(args):
            try:
                returned = only.plan(*args)
            except fe.BindingError:
                pass
            else:
                return only.results_of(returned, args)
        tensors: list[torch.Tensor] = []
        key = _key(args, kwargs, tensors)
        if (launch := self._launches.get(key)) is None:
            launch = self._launches.add(key, partial(self._launch_for, key, args, kwargs))
            self._only = launch if len(self._launches) == 1 and not kwargs and launch.takes_unchanged(args) else None
        return launch(tensors)

    @property
    def plan(self) -> fe.Plan:
        """The plan for the example inputs."""
        return self._first.plan

    def explain(self, *, source: bool = False) -> str:
        return self.plan.explain(source=source)

    def save(self, file: _file.File) -> None:
        """Write the plan for the example inputs, with the weights and the state, to a path or a binary file."""
        _file.write(file, self._signature, self._first)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled module cannot be pickled or copied; use its save(), and cudnn_fe.torch.load")

    def _launch_for(self, key: Hashable, args: Args, kwargs: Kwargs) -> Launch:
        if repr(key) == self._signature:
            return self._first
        if self._build is None:
            raise fe.BindingError(
                "a loaded module takes only arguments like its examples, whose shapes, strides and types were "
                f"{self._signature}, and not {key!r}"
            )
        return self._build(args, kwargs)


def convert(
    model: torch.nn.Module, args: Args = (), kwargs: Mapping[str, Any] | None = None, *, device: Device = None
) -> tuple[fe.Graph, list[fe.Tensor_attributes], list[fe.Tensor_attributes]]:
    """The graph of a module's call with arguments like these, its inputs, and its outputs."""
    converted = _whole(model, *_examples(args, kwargs), device, SharedArrays()).converted
    return converted.graph, converted.inputs, converted.outputs


def compile(
    model: torch.nn.Module, args: Args = (), kwargs: Mapping[str, Any] | None = None, *, device: Device = None,
    **options: Any,
) -> CompiledModule:  # fmt: skip
    """Convert and compile a module, whose weights must not change afterwards. `options` are `Graph.compile`'s."""
    arrays, (args, kwargs) = SharedArrays(), _examples(args, kwargs)
    if misplaced := [name for name, value in options.items() if isinstance(value, torch.Tensor)]:
        raise fe.InvalidGraphError(f"{misplaced[0]} is no option; pass the model's keywords as a dict, after the tuple")

    def build(args: Args, kwargs: Kwargs) -> Launch:
        return _whole(model, args, kwargs, device, arrays).launch(options)

    with torch.no_grad():
        key = _key(args, kwargs, [])
    return CompiledModule(repr(key), build(args, kwargs), build)


def load(
    file: _file.File, *, device: Device = None, rebuild: bool = False, state: Mapping[Any, Any] | None = None
) -> CompiledModule:
    """Read what `CompiledModule.save` wrote, without the model's code. The options are those of `Plan.load`."""
    return CompiledModule(*_file.read(file, device=device, rebuild=rebuild, state=state), None)


def _are_plain(args: Args) -> bool:
    for x in args:  # noqa: SIM110  (a generator takes twice as long)
        if type(x) is not torch.Tensor or x.requires_grad:
            return False
    return True


def _key(args: Args, kwargs: Kwargs, tensors: list[torch.Tensor]) -> Hashable:
    positional = signature(args, tensors)
    return (positional, signature(_in_order(kwargs), tensors)) if kwargs else (positional,)


def _in_order(kwargs: Mapping[str, Any]) -> Kwargs:
    return {name: kwargs[name] for name in sorted(kwargs)}


def _examples(args: Any, kwargs: Mapping[str, Any] | None) -> tuple[Args, Kwargs]:
    if not isinstance(args, (tuple, list, torch.Tensor)) or not isinstance(kwargs, Mapping | None):
        raise fe.InvalidGraphError("the examples must be a tuple of positional arguments, and a dict of keywords")
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})
    _key(args, kwargs, [])
    return args, kwargs


def _whole(model: torch.nn.Module, args: Args, kwargs: Kwargs, device: Device, arrays: SharedArrays) -> Whole:
    if not isinstance(model, torch.nn.Module):
        raise fe.InvalidGraphError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if training := [name for name, module in model.named_modules() if module.training]:
        raise fe.NotSupportedError(f"{training[0] or 'the model'} is in training mode; call eval() on the model")
    kwargs = _in_order(kwargs)
    tensors = tensors_in((args, kwargs))
    if not isinstance(device, Device):
        raise fe.InvalidGraphError(f'device must be a GPU\'s index or DeviceProfile.named("h100"), not {device!r}')
    if not isinstance(device, fe.DeviceProfile):
        if not tensors or not all(x.is_cuda for x in tensors):
            raise fe.BindingError("the inputs must be tensors on a GPU, unless `device` is a DeviceProfile")
        device = tensors[0].device.index if device is None else device
    return Whole(export(model, args, kwargs), device, arrays)
