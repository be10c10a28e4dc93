"""A kernel that only waits, so that the one after it starts once all before it have ended."""

from __future__ import annotations

import functools

from cudnn_fe._backend.device import Device
from cudnn_fe._runtime.modules import Module

_SOURCE = b"""
.version 7.8
.target sm_90
.address_size 64
.entry cudnn_fe_fence(.param .u64 unused) {
    griddepcontrol.wait;
}
"""


@functools.cache
def fence_for(device: Device) -> Module:
    return Module(device, _SOURCE, (("cudnn_fe_fence", (1, 1, 1), (1, 1, 1), 0, 1),))
