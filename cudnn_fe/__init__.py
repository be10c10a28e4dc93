"""The cuDNN frontend graph API, at a fraction of the usual cost per call."""

__version__ = "0.1.0"

__path__.append(f"{__path__[0]}/_released")  # modules that only the pickles of earlier releases name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudnn_fe import compat as compat
    from cudnn_fe import reference as reference
    from cudnn_fe import torch as torch
    from cudnn_fe._api.public import *  # noqa: F403
    from cudnn_fe._api.public import __all__ as __all__
    from cudnn_fe._ops import *  # noqa: F403
    from cudnn_fe._ops.attention import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Nothing is loaded before its first use, so a program that picks another backend pays nothing."""
        from importlib import import_module

        if name in ("compat", "reference", "torch"):
            return import_module(f"cudnn_fe.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = import_module("cudnn_fe._api.public")
            globals().update({name: getattr(public, name) for name in (*public.__all__, "__all__")})
        if name not in globals():
            raise AttributeError(f"module 'cudnn_fe' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals(), "compat", "reference"})


del TYPE_CHECKING
