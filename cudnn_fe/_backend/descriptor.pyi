from typing import final

@final
class Descriptor:
    @property
    def address(self) -> int: ...
