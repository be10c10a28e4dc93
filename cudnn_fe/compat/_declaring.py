"""The first layer of `pygraph`: declaring tensors, and passing operations on to the native graph."""

from __future__ import annotations

from functools import wraps
from inspect import Parameter, signature
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeVar, cast

import cudnn_fe as fe
from cudnn_fe._api.dialect import NESTING, SET_BY_INIT, Number, describe
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._errors import own_kernels
from cudnn_fe.compat._execution import Executor
from cudnn_fe.compat._roster import Roster
from cudnn_fe.compat._tensor import around, state_of
from cudnn_fe.compat._tensor import tensor as Tensor
from cudnn_fe.compat.datatypes import _BY_NAME, _is_torch_tensor, _library_type

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

Method = TypeVar("Method", bound="Callable[..., Any]")

NOT_SET = enums.data_type.NOT_SET
# Parts of the names of methods for which cuDNN is told no compute type, so that the peer asks for none.
_NEED_NO_COMPUTE_TYPE = ("slice", "reshape", "concatenate", "transpose", "norm", "sdpa", "rope")


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def renamed(function: Callable[..., Any], name: str, *operands: str) -> Callable[..., Any]:
    """Give a method, one of several that a factory makes, its name and those of its first arguments."""
    code = function.__code__
    function.__code__ = code.replace(co_varnames=("self", *operands, *code.co_varnames[len(operands) + 1 :]))
    function.__name__, function.__qualname__ = name, f"pygraph.{name}"
    return function


def with_out_dims(*ports: str, refused: Sequence[str] = ()) -> Callable[[Method], Method]:
    """Let a method take `out_dims`: its first result's dims, or a dict of dims by the peer's names for the ports.

    It also takes the `refused` keywords, which ask for the peer's own kernels, as long as they are None or False.
    """

    def decorate(method: Method) -> Method:
        @wraps(method)
        def call(*arguments: Any, out_dims: Any = None, **keywords: Any) -> Any:
            for keyword in refused:
                if (value := keywords.pop(keyword, None)) is not None and value is not False:
                    raise own_kernels(f"{keyword} in {method.__name__}")
            if out_dims is None:
                return method(*arguments, **keywords)
            given = out_dims if isinstance(out_dims, dict) else {ports[0]: out_dims}
            dims = {port: Tensor().set_dim(dim).dim for port, dim in given.items()}  # checked before a node is added
            results = method(*arguments, **keywords)
            for port, result in zip(ports, results if isinstance(results, list) else [results], strict=False):
                if result is not None and port in dims:
                    result.set_dim(dims[port])
            return results

        own = signature(method)
        added = [Parameter(keyword, Parameter.KEYWORD_ONLY, default=None) for keyword in ("out_dims", *refused)]
        vars(call)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
        return cast("Method", call)

    return decorate


def viewing(result: Tensor) -> Tensor:
    state_of(result).takes_graph_type = False  # a view has the type of what it views
    return result


class Declaring(Executor):
    _core: fe.Graph = SET_BY_INIT
    _builder: Any = SET_BY_INIT  # takes the nodes: the core, or the graph that a score modifier is traced on
    _roster: Roster = SET_BY_INIT
    _is_final: bool = SET_BY_INIT  # the core has been built, and can no longer change

    def _start(self, core: fe.Graph) -> None:
        self._core = self._builder = core
        self._roster, self._is_final = Roster(core), False

    def tensor(
        self,
        dim: Sequence[int],
        stride: Sequence[int] | None = None,
        data_type: Any = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: enums.tensor_reordering | None = enums.tensor_reordering.NONE,
        name: str = "",
        uid: int | None = -1,
        ragged_offset_multiplier: int = 1,
        alignment_value: int = 1,
    ) -> Tensor:
        """Declare a tensor. It is row-major unless `stride` says otherwise.

        `alignment_value` is a hint to the peer's own kernels, and changes nothing.
        """
        graph = fe.Graph() if self._is_final else self._core  # nothing can use it any more
        core = graph.tensor(
            dim,
            stride,
            enums.NATIVE[_library_type(data_type)],
            name=name,
            is_virtual=bool(is_virtual),
            is_pass_by_value=bool(is_pass_by_value),
            uid=None if uid == -1 else uid,
            ragged_offset=self._native(ragged_offset),
            reordering_type=self._native(reordering_type),
        )
        core.set_ragged_offset_multiplier(ragged_offset_multiplier)
        return around(core) if self._is_final else self._roster.spelled(core)

    def tensor_like(
        self, input: Any = None, name: str = "", is_virtual: bool = False, *, template: Any = None
    ) -> Tensor:
        """Declare a tensor like another or like an array. An array in host memory makes one passed by value."""
        if (input is None) == (template is None):
            raise TypeError("tensor_like takes one tensor or array, as input or by its newer name, template")
        input = template if input is None else input
        if isinstance(input, Tensor):
            return self._roster.spelled(self._core.tensor(state_of(input).core, name=name).clear_uid())
        dim, stride, _, element, device = describe(input.detach() if _is_torch_tensor(input) else input)
        kind = _BY_NAME.get(element, NOT_SET)
        if kind is enums.data_type.FP4_E2M1:  # the array counts pairs
            dim = tuple(size * (2 if step == 1 else 1) for size, step in zip(dim, stride, strict=True))
            stride = tuple(step if step == 1 else step * 2 for step in stride)
        return self.tensor(dim or (1,), stride or (1,), kind, is_virtual, device is None, name=name)

    def tensor_scalar(self, value: float, scalar_type: enums.scalar_type, name: str = "") -> Tensor:
        """A number as a tensor. `execute` may bind another value to a RUNTIME_PARAM."""
        enums.native(scalar_type, enums.scalar_type)
        if scalar_type is enums.scalar_type.COMPILE_TIME_CONST:
            return self._roster.spelled(self._core.constant(value, name))
        result = self._roster.spelled(self._core.tensor_like(value, name))
        self._roster.defaults[result] = Number(value)
        return result

    def _native(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, Tensor):
            state = state_of(value)
            if state.is_free:
                self._roster.adopt(value)
            return state.core
        if isinstance(value, enums.Spelling):
            return enums.NATIVE[value]
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, (list, tuple)) and depth < NESTING:
            return tuple(map(self._native, value, repeat(depth + 1)))
        return state_of(self._roster.operand(value, self.tensor_like)).core if is_array(value) else value

    def _add(self, method: str, compute: Any, name: str, /, *inputs: Any, **options: Any) -> Any:
        """Call a native method. The peer returns several results as a list, and never infers their types."""
        compute = enums.NATIVE[_library_type(compute)]
        is_unset = compute is fe.DataType.NOT_SET is self._core.get_compute_data_type()
        if is_unset and any(part in method for part in _NEED_NO_COMPUTE_TYPE):
            compute = fe.DataType.FLOAT
        results = getattr(self._builder, method)(
            *map(self._native, inputs),
            name=name,
            compute_data_type=compute,
            **{keyword: self._native(value) for keyword, value in options.items() if value is not None},
        )
        if isinstance(results, tuple):
            return [result and self._result(result) for result in results]
        return self._result(results)

    def _result(self, core: fe.Tensor_attributes) -> Tensor:
        if self._builder is not self._core:
            return around(core)
        result = self._roster.spelled(core)
        state_of(result).takes_graph_type = True
        return result

    def _settle(self) -> None:
        if not self._is_final:
            self._roster.settle()
