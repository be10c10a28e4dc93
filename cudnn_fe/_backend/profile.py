"""A description of a GPU, for which plans can be built on a machine that has none."""

from __future__ import annotations

import os

from cudnn_fe._backend import limits
from cudnn_fe._backend.device import get_device
from cudnn_fe._backend.errors import SET_BY_INIT, ArgumentTypeError, FileFormatError, NotSupportedError
from cudnn_fe._backend.library import require_version
from cudnn_fe._backend.text import parse_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.join(os.path.dirname(__file__), "profiles")
# cuDNN divides by some of these, so a zero would kill the process.
_POSITIVE = (
    "deviceVer multiProcessorCount warpSize regsPerBlock maxSharedMemoryPerBlock maxSharedMemoryPerBlockOptin "
    "maxRegistersPerSM maxCtasPerSM maxThreadsPerBlock maxThreadsPerSM totalGlobalMem smClockRateKHz "
    "memClockRateKHz l2CacheSize"
).split()
_NATURAL = "reservedSharedMemoryPerBlock pciDeviceId isTccDriver supportCoopLaunch cudaDeviceId driverVer".split()
_TRIPLES = ("maxGridSize", "maxBlockSize")


class DeviceProfile:
    """The properties of a GPU. Make one with `named`, `from_device` or `from_json`."""

    _text: str = SET_BY_INIT
    _properties: dict[str, Any] = SET_BY_INIT

    def __init__(self, properties: dict[str, Any]) -> None:
        import json

        if not isinstance(properties, dict):
            raise ArgumentTypeError(f"a profile's properties must be a dict, not {type(properties).__name__}")
        _check(properties)
        self._text = json.dumps(properties, sort_keys=True)
        self._properties = json.loads(self._text)

    @classmethod
    def named(cls, name: str) -> DeviceProfile:
        """A profile that ships with cudnn_fe, such as "h100"."""
        known = sorted(file.removesuffix(".json") for file in os.listdir(_FOLDER))
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a profile's name must be a str, not {type(name).__name__}")
        if name.lower() not in known:
            raise NotSupportedError(
                f"no profile is named {name!r}, only {', '.join(known)}. "
                "Save DeviceProfile.from_device().to_json() on the GPU you want, and load that with from_json."
            )
        with open(os.path.join(_FOLDER, f"{name.lower()}.json"), "rb") as file:
            return cls.from_json(file.read())

    @classmethod
    def from_device(cls, index: int | None = None) -> DeviceProfile:
        """The profile of a GPU of this machine; by default the current one."""
        require_version(90800, "device profiles")
        return cls.from_json(get_device(index).properties())

    @classmethod
    def from_json(cls, document: str | bytes) -> DeviceProfile:
        properties = parse_json(document, "a device profile", limits.PROFILE_BYTES)
        if not isinstance(properties, dict):
            raise FileFormatError(f"a device profile must be a JSON object, not {type(properties).__name__}")
        return cls(properties)

    def to_json(self) -> str:
        return self._text

    @property
    def name(self) -> str:
        return str(self._properties["deviceName"])

    @property
    def sm(self) -> int:
        """The compute capability: 90 for an H100."""
        version = int(self._properties["deviceVer"])
        return version // 100 * 10 + version % 100 // 10

    @property
    def multiprocessors(self) -> int:
        return int(self._properties["multiProcessorCount"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceProfile) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return f"DeviceProfile({self.name!r}, sm{self.sm})"


def _check(properties: dict[str, Any]) -> None:
    def is_count(value: object, least: int, bits: int = 31) -> bool:
        return isinstance(value, int) and least <= value < 1 << bits

    for name in (*_POSITIVE, *_NATURAL, *_TRIPLES, "deviceName"):
        if name not in properties:
            raise FileFormatError(f"the device profile has no {name!r}")
        value = properties[name]
        if name == "deviceName":
            wanted, valid = "text", isinstance(value, str)
        elif name in _TRIPLES:
            wanted = "three positive integers"
            valid = isinstance(value, list) and len(value) == 3 and all(is_count(size, 1) for size in value)
        elif name in _POSITIVE:
            wanted, valid = "a positive integer", is_count(value, 1, 63 if name == "totalGlobalMem" else 31)
        else:
            wanted, valid = "an integer from 0", is_count(value, 0)
        if not valid:
            raise FileFormatError(f"{name!r} of the device profile must be {wanted}, not {value!r:.60}")
