"""The default model, as the graph of minilm.py, which needs no PyTorch."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import minilm
from resnet18 import fetch
from tokenizers import Tokenizer

from serving.model import Device, Function, Model
from serving.runner import Card

_NETWORK = {"architectures": ["BertModel"], "hidden_act": "gelu", "hidden_size": 384, "num_hidden_layers": 6}


def is_default(source: str) -> bool:
    """Whether it is the default model's name, or a folder with its network and, if it says so, its pooling."""

    def read(name: str) -> Any:
        return json.loads(Path(source, name).read_bytes()) if Path(source, name).exists() else {}

    if not Path(source).is_dir():
        return source == minilm.MODEL
    if not _NETWORK.items() <= read("config.json").items():
        return False
    modules = [module["type"].rpartition(".")[2] for module in read("modules.json")]
    return not modules or (
        modules == ["Transformer", "Pooling", "Normalize"]
        and [name for name, is_on in read("1_Pooling/config.json").items() if is_on is True]
        == ["pooling_mode_mean_tokens"]
        and read("sentence_bert_config.json") == {"max_seq_length": minilm.MOST_TOKENS, "do_lower_case": False}
        and not read("config_sentence_transformers.json").get("default_prompt_name")
    )


def load(source: str, device: Device) -> Model:
    encoder = minilm.Encoder(source, device)

    def function(batch: int, length: int) -> Function:
        g = encoder.graph(batch, length)
        return Function(g, [g.get_tensor("tokens"), g.get_tensor("counts")], [g.get_tensor("vectors")])

    card = Card(minilm.MODEL, "embed", encoder.config["hidden_size"], minilm.MOST_TOKENS)
    tokenizer = Tokenizer.from_file(str(fetch(source, "tokenizer.json")))
    return Model(card, tokenizer, device, function, minilm.OPTIONS, is_quick_to_describe=True)
