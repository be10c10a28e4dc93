"""The choices of attention that cuDNN has no enums for."""

from enum import Enum


class DiagonalAlignment(Enum):
    """Whether a band's diagonal pairs the first query with the first key, or the last with the last."""

    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class AttentionImplementation(Enum):
    """A pattern of primitives, or cuDNN's single operation. AUTO takes the latter where it can."""

    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2
