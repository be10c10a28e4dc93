"""Serves a folder of plans, and prints some vectors and the status of /health before and after a kernel traps.

A trap spoils the CUDA context of this process, and nothing else.
"""

import json
import os
import sys
from pathlib import Path

import cupy
from servers import SENTENCES, get, post, served
from serving import plan_folder

import cudnn_fe as fe

fe.cache.configure(never_build=True)
with served(plan_folder.load(Path(sys.argv[1]), on_gpu=True)) as root:
    vectors = [row["embedding"] for row in post(f"{root}/v1/embeddings", {"input": SENTENCES})[1]["data"]]
    before = get(f"{root}/health")[0]
    cupy.RawKernel('extern "C" __global__ void fail() { asm("trap;"); }', "fail")((1,), (1,), ())
    print(json.dumps([vectors, before, get(f"{root}/health")[0]]), flush=True)
    os._exit(0)  # nothing on the GPU can be freed any more
