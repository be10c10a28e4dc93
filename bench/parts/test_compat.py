"""The same call on the peer and on `cudnn_fe.compat`, and FlashInfer's decode call on each."""

import contextlib
import functools
import importlib
import itertools
import os
import sys
from unittest import mock

import cudnn
import pytest
import torch
import torch.nn.functional as F
from harness.checks import assert_close
from harness.contenders import contenders
from harness.spelling import OUR_TYPES, random
from harness.workloads import SMALL

from cudnn_fe import compat

LIBRARIES = {"peer": cudnn, "compat": compat}


@pytest.fixture(scope="module", autouse=True)
def prepare():
    for name, library in itertools.product(SMALL, LIBRARIES):
        built(name, library)
    for library in LIBRARIES:
        with contextlib.suppress(Exception):  # FlashInfer's tests meet it again, and fail alone
            decoder(library)


@functools.cache
def built(name, library):
    """The graph, its handle, its tensors and a workspace."""
    module, workload, arrays = LIBRARIES[library], SMALL[name], contenders(name).arrays
    handle, types = module.create_handle(), module.data_type
    g = module.pygraph("timed", types.BFLOAT16, types.FLOAT, types.FLOAT, handle)
    described = workload.describe(arrays, {dtype: getattr(types, ours.name) for dtype, ours in OUR_TYPES.items()})
    with mock.patch("harness.workloads.INFERENCE", module.norm_forward_phase.INFERENCE):
        tensors = workload.define(g, workload.peer, described)
    g.build([module.heur_mode.A, module.heur_mode.FALLBACK])
    return g, handle, tensors, torch.empty(max(g.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("form", ["dict", "tensor_uids", "tensor_uids, rotating"])
@pytest.mark.parametrize("name", SMALL)
def test_execute(measure, turn, name, form, library):
    g, handle, tensors, workspace = built(name, library)
    sets, uids = (
        contenders(name).rotating if "rotating" in form else [contenders(name).arrays],
        [x.get_uid() for x in tensors],
    )
    calls, uids = ([dict(zip(uids, x, strict=True)) for x in sets], None) if form == "dict" else (sets, tuple(uids))
    turns = itertools.cycle(calls)

    def run(count):
        for buffers in itertools.islice(turns, count):
            g.execute(buffers, workspace, handle=handle, tensor_uids=uids)

    *inputs, output = sets[0]
    output.fill_(torch.nan)
    run(1)
    assert_close(output, SMALL[name].pytorch(*inputs))
    measure("drop-in", name, f"{library}, {form}", run, calls=100, rounds=41, before=torch.cuda.synchronize)


@functools.cache
def decoder(library):
    """FlashInfer's module for decoding, imported anew with this library as its cudnn."""
    sys.path.append(os.path.join(os.environ["CUDNN_FE_TEST_CLIENTS"], "flashinfer-new"))
    importlib.import_module("flashinfer")
    for name in [name for name in sys.modules if name.startswith("flashinfer.cudnn")]:
        del sys.modules[name]
    with mock.patch.dict(sys.modules, cudnn=LIBRARIES[library]):
        module = importlib.import_module("flashinfer.cudnn.decode")
    assert module.cudnn is LIBRARIES[library]
    return module


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("form", ["function", "prepared"])
def test_flashinfer_decode(measure, turn, form, library):
    """8 sequences of 512 keys in pages of 16; 32 heads of 128 that share 8. The GPU's time counts."""
    module, q, k, v = decoder(library), random(8, 32, 128), random(256, 8, 16, 128), random(256, 8, 16, 128)
    out, workspace = torch.full_like(q, torch.nan), torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    cache = {"actual_seq_lens_kv": torch.full((8, 1, 1, 1), 512, dtype=torch.int32, device="cuda")}
    cache["block_tables"] = torch.arange(256, dtype=torch.int32, device="cuda").view(8, 32)
    options = {"max_sequence_kv": 512, "out": out, **cache}
    call = functools.partial(module.cudnn_batch_decode_with_kv_cache, q, k, v, 128**-0.5, workspace, **options)
    if form == "prepared":
        options |= {"return_lse": False, "lse": None, "q_len_per_req": 1, "window_left": -1, "sinks": None}
        graph = module.prepare_cudnn_batch_decode(q, k, v, 128**-0.5, **options)
        call = functools.partial(graph.run, q, k, v, out, None, workspace, **cache)

    def run(count):
        for _ in range(count):
            call()
        torch.cuda.synchronize()

    run(1)
    keys, values = (x.view(8, 32, 8, 16, 128).transpose(1, 2).flatten(2, 3) for x in (k, v))
    assert_close(out, F.scaled_dot_product_attention(q[:, :, None], keys, values, enable_gqa=True)[:, :, 0])
    measure("FlashInfer's decode", form, library, run, calls=200, rounds=11)
