"""Whole models at batch 1 in half precision: our plan, PyTorch's function, and a maker of arguments for both."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import NamedTuple

import minilm
import resnet18
import torch
from torch.nn import functional

RESNET = os.environ.get("CUDNN_FE_TEST_RESNET") or resnet18.MODEL
MINILM = os.environ.get("CUDNN_FE_TEST_MINILM") or minilm.MODEL
HALF = {"device": "cuda", "dtype": torch.float16}


class Model(NamedTuple):
    compile: Callable  # () -> our plan
    pytorch: Callable
    arguments: Callable  # () -> the plan's inputs, and PyTorch's one input


def resnet():
    """Both sides have their batch norms folded."""
    import timm  # only a machine with a GPU has it

    weights, model = resnet18.load_weights(RESNET), timm.create_model("resnet18").eval()
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    for module in list(model.modules()):
        for (name, conv), (after, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(module, name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(module, after, torch.nn.Identity())

    def arguments():
        photo = torch.randn(1, 3, 224, 224, **HALF).contiguous(memory_format=torch.channels_last)
        return (functional.pad(photo.permute(0, 2, 3, 1), (0, resnet18.CHANNELS - 3)).contiguous(),), photo

    torch.backends.cudnn.benchmark = True
    model = model.to(**HALF, memory_format=torch.channels_last)
    return Model(lambda: resnet18.ResNet18(weights, 0).plan, model, arguments)


def encoder(length):
    ours, counts = minilm.Encoder(MINILM, 0), torch.full((1,), length, dtype=torch.int32, device="cuda")

    def arguments():
        x = torch.randint(ours.config["vocab_size"], (1, length), dtype=torch.int32, device="cuda")
        return (x, counts), x

    pytorch = torch_encoder(minilm.load_weights(MINILM), ours.config)
    return Model(lambda: ours.graph(1, length).compile(**minilm.OPTIONS), pytorch, arguments)


def torch_encoder(weights, config):
    """BERT with its three projections as one product, from tokens to a unit vector. It masks nothing."""
    weights["embeddings.position_embeddings.weight"] += weights["embeddings.token_type_embeddings.weight"][0]
    w = {name: torch.from_numpy(array).to(**HALF) for name, array in weights.items()}
    layers = [f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])]
    for name in (f"{layer}.attention.self" for layer in layers):
        for kind in ("weight", "bias"):
            w[f"{name}.{kind}"] = torch.cat([w[f"{name}.{x}.{kind}"] for x in ("query", "key", "value")])

    def linear(x, name):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x, name):
        scale, bias = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, scale.shape, scale, bias, config["layer_norm_eps"])

    def encode(tokens):
        words, places = (w[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position"))
        x = norm(functional.embedding(tokens, words) + places[: tokens.shape[1]], "embeddings")
        for layer in layers:
            qkv = linear(x, f"{layer}.attention.self").unflatten(2, (3, config["num_attention_heads"], -1))
            o = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
            x = norm(linear(o, f"{layer}.attention.output.dense") + x, f"{layer}.attention.output")
            wide = functional.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(linear(wide, f"{layer}.output.dense") + x, f"{layer}.output")
        return functional.normalize(x.sum(1, dtype=torch.float32))

    return encode


MODELS = {"ResNet-18": resnet} | {f"MiniLM, {n} tokens": functools.partial(encoder, n) for n in (32, 128)}


@functools.cache
@torch.inference_mode()
def model(name):
    return MODELS[name]()


def compiled(name):
    return torch.compile(model(name).pytorch, mode="reduce-overhead", dynamic=False)


@torch.inference_mode()
def first_compiled_call(name):
    compiled(name)(model(name).arguments()[1])
