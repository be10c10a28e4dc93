"""Where pickles of release 0.1.0 find graphs and plans."""

from cudnn_fe._api.graph import Plan
from cudnn_fe._backend.profile import DeviceProfile
from cudnn_fe._compile.plan_file import graph_from_bytes as graph_from_bytes


def plan_from_bytes(data: bytes, device: int | DeviceProfile | None, rebuild: bool) -> Plan:
    return Plan.from_bytes(data, device=device, rebuild=rebuild)
