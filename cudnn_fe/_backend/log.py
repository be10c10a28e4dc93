"""Debug logging that costs no import: whoever has not imported `logging` cannot have switched it on."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logging import Logger


def debug_logger() -> Logger | None:
    """The logger "cudnn_fe", if it is enabled for DEBUG."""
    if "logging" not in sys.modules:
        return None
    import logging

    logger = logging.getLogger("cudnn_fe")
    return logger if logger.isEnabledFor(logging.DEBUG) else None


def debug(message: str, *arguments: object) -> None:
    if logger := debug_logger():
        logger.debug(message, *arguments, stacklevel=2)


def warn(message: str, *arguments: object) -> None:
    import logging

    logging.getLogger("cudnn_fe").warning(message, *arguments, stacklevel=2)
