"""What a graph is built with, besides a handle: device properties, a kernel cache, and knobs."""

from __future__ import annotations

from typing import Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import SET_BY_INIT, cudnn_version, last_reasons, version_text
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._errors import expect, translated


def backend_version() -> int:
    return cudnn_version()


def backend_version_string() -> str:
    return version_text(cudnn_version())


def get_last_error_string() -> str:
    """cuDNN's text for this thread. What an exception has quoted is no longer there."""
    cudnn_version()
    return last_reasons()


class device_properties:
    _profile: fe.DeviceProfile = SET_BY_INIT

    def __init__(self, profile: fe.DeviceProfile) -> None:
        self._profile = expect(profile, fe.DeviceProfile, "profile")

    def serialize(self) -> str:
        return self._profile.to_json()


def profile_of(properties: device_properties) -> fe.DeviceProfile:
    return expect(properties, device_properties, "device_property")._profile  # noqa: SLF001


@translated
def create_device_properties(source: int | str, /) -> device_properties:
    """The properties of the GPU with this index, or those that `serialize` gave."""
    if isinstance(source, (str, bytes)):
        return device_properties(fe.DeviceProfile.from_json(source))
    return device_properties(fe.DeviceProfile.from_device(source))


class kernel_cache:
    """Lets graphs that differ only in their shapes share compiled kernels."""

    _cache: fe.KernelCache = SET_BY_INIT

    def __init__(self) -> None:
        self._cache = fe.KernelCache()

    @translated
    def serialize(self) -> str:
        return self._cache.to_json()

    @translated
    def deserialize(self, text: str, /) -> None:
        self._cache = fe.KernelCache.from_json(text)


def kernels_of(cache: kernel_cache) -> fe.KernelCache:
    return expect(cache, kernel_cache, "kernel_cache")._cache  # noqa: SLF001


def create_kernel_cache() -> kernel_cache:
    return kernel_cache()


class knob:
    """A tuning parameter of an engine, with the values that it takes."""

    _values: tuple[Any, ...] = SET_BY_INIT

    def __init__(
        self,
        knob_type: enums.knob_type = enums.knob_type.NOT_SET,
        max_value: int | None = None,
        min_value: int | None = None,
        stride: int | None = None,
    ) -> None:
        self._values = (knob_type, max_value, min_value, stride)

    type = property(lambda self: self._values[0])
    max_value = property(lambda self: self._values[1])
    min_value = property(lambda self: self._values[2])
    stride = property(lambda self: self._values[3])

    def __repr__(self) -> str:
        return f"knob({self.type}, max_value={self.max_value}, min_value={self.min_value}, stride={self.stride})"
