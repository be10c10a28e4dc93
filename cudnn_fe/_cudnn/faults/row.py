"""What a row of the table says."""

from __future__ import annotations

from cudnn_fe._backend.enums import BehaviorNote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from cudnn_fe._cudnn.engines import EngineConfig
    from cudnn_fe._cudnn.faults.fusion import Finder, Fusion

END = 1 << 30  # of a range of GPUs or releases that takes in all later ones
EVERY = range(END)
H100 = 90  # the compute capability of the only GPU that the rows were run on
ON_9_19, ON_9_29, ON_BOTH = (919,), (929,), (919, 929)
NOT_REPRODUCED = "found with 9.19, but no graph in the tests shows it"
FROM_THE_PEER = "reported: NVIDIA's frontend guards against it"
FROM_USERS = "reported by cuDNN's users"


class Engines:
    """Some of a graph's engines. cuDNN numbers them anew for each kind of graph."""

    def __init__(self, text: str, include: Callable[[EngineConfig], bool]) -> None:
        self.text, self.include = text, include


def numbered(*numbers: int) -> Engines:
    return Engines(" and ".join(map(str, numbers)), lambda config: config.engine in numbers)


def all_but(*numbers: int) -> Engines:
    return Engines(f"all but {numbered(*numbers).text}", lambda config: config.engine not in numbers)


def compiled(engines: Engines) -> Engines:
    """Those of them that compile their kernels at the build."""
    return Engines(f"{engines.text}, if compiled", lambda config: COMPILED.include(config) and engines.include(config))


ALL_OFFERED = Engines("all", lambda config: True)
COMPILED = Engines("the compiled", lambda config: BehaviorNote.RUNTIME_COMPILATION in config.notes)
PRECOMPILED = Engines("the precompiled", lambda config: not COMPILED.include(config))
# Of a product's engines, the older share their pointwise code with engine 1 of graphs without a core.
NEWER, OLDER = numbered(4, 7), all_but(4, 7)


class Fault:
    """One row. It reads "with `graph`, cuDNN `harm`; `remedy`".

    `finds` gives the nodes and tensors at fault in a fusion. They bar `engines`, or without those the whole fusion.
    If the row `is_worked_around`, the graph is rewritten instead, and `finds` gives only what cannot be rewritten.
    An expansion that does not always rewrite looks for the row's name in `Target.workarounds`.

    `gpus` has compute capabilities, and `releases` ranges of versions such as 91900. `seen` has the releases, such as
    919, on which its reproducer goes wrong on an H100, and `source` any other evidence. On the releases in `mended`
    it was seen to be right, which lifts the row for that GPU and release alone.
    """

    def __init__(
        self,
        name: str,
        *,
        graph: str,
        harm: str,
        remedy: str,
        finds: Finder = lambda fusion: (),
        is_worked_around: bool = False,
        engines: Engines | None = None,
        gpus: Sequence[range] = (EVERY,),
        releases: Sequence[range] = (EVERY,),
        seen: tuple[int, ...] = (),
        mended: tuple[int, ...] = (),
        source: str = "",
    ) -> None:
        self.name, self.graph, self.harm, self.remedy = name, graph, harm, remedy
        self.finds, self.is_worked_around = finds, is_worked_around
        self.engines, self.gpus, self.releases = engines, gpus, releases
        self.seen, self.mended, self.source = seen, mended, source

    def applies_to(self, sm: int, version: int) -> bool:
        if sm == H100 and version // 100 in self.mended:
            return False
        return any(sm in gpus for gpus in self.gpus) and any(version in releases for releases in self.releases)

    def reason(self, fusion: Fusion) -> str | None:
        for culprit in self.finds(fusion):
            return f"{culprit!r}: with {self.graph}, cuDNN {self.harm}; {self.remedy} (the fault {self.name})"
        return None
