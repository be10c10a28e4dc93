"""BERT's encoder in plain PyTorch, with its three projections as one product. It takes Hugging Face's weights."""

import torch
from torch.nn import functional


def torch_encoder(weights, config, **where):
    """A function from embeddings (batch, length, width), none of them padding, to the last hidden states."""
    w = {name: torch.from_numpy(array).to(**where) for name, array in weights.items()}
    layers = [f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])]
    for name in (f"{layer}.attention.self" for layer in layers):
        for kind in ("weight", "bias"):
            w[f"{name}.{kind}"] = torch.cat([w[f"{name}.{x}.{kind}"] for x in ("query", "key", "value")])

    def linear(x, name):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x, name):
        scale, bias = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, scale.shape, scale, bias, config["layer_norm_eps"])

    def encode(x):
        x = norm(x, "embeddings")
        for layer in layers:
            qkv = linear(x, f"{layer}.attention.self").unflatten(2, (3, config["num_attention_heads"], -1))
            o = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
            x = norm(linear(o, f"{layer}.attention.output.dense") + x, f"{layer}.attention.output")
            wide = functional.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(linear(wide, f"{layer}.output.dense") + x, f"{layer}.output")
        return x

    return encode
