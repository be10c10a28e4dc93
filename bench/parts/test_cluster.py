"""What Ray adds to a request. Both servers run a model that takes next to no time, on the GPU if there is one."""

import json
import os
import subprocess
import sys

import local_cluster
import numpy as np
import torch
from harness import beside_cluster
from harness.bag import bag_of_words
from minilm import MODEL
from resnet18 import fetch
from serving import plan_folder
from tokenizers import Tokenizer

import cudnn_fe as fe


def test_one_client(measure, note, tmp_path):
    tokenizer = Tokenizer.from_file(str(fetch(os.environ.get("CUDNN_FE_TEST_MINILM") or MODEL, "tokenizer.json")))
    table = np.random.default_rng(0).standard_normal((tokenizer.get_vocab_size(), 3), np.float32)
    device, flags = (0, ["--gpu"]) if torch.cuda.is_available() else (fe.DeviceProfile.named("h100"), [])
    plan_folder.save(tmp_path / "plans", bag_of_words(table, tokenizer, device), [2], [8])
    cluster = [sys.executable, local_cluster.__file__, *flags]
    command = [*cluster, sys.executable, beside_cluster.__file__, "plans", "seconds"]
    options = {"cwd": tmp_path, "check": True}
    measure("the cluster", "all of it", "both", lambda _: subprocess.run(command, **options), calls=1, rounds=1)
    for way, seconds in json.loads((tmp_path / "seconds").read_text()).items():
        note("a request, ms", "median", way, np.median(seconds) * 1e3)
        note("a request, ms", "99th percentile", way, np.percentile(seconds, 99) * 1e3)
