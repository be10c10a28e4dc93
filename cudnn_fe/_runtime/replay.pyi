from typing import final

from typing_extensions import Self

from cudnn_fe._runtime.program import Program

@final
class Template:
    program: Program
    reason: str
    def __new__(cls, program: Program) -> Self: ...
    def verdict(self) -> str: ...
    def _memsets(self) -> int: ...
    def _limit(self, path: str) -> None: ...
