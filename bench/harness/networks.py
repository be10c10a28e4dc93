"""Real architectures in HALF with random weights, as PyTorch modules that return one tensor."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Network(NamedTuple):
    module: nn.Module
    arguments: Callable  # () -> new ones for a call


class FirstResult(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask=None):
        return self.model(input_ids=ids, attention_mask=mask)[0]


def text(kind, length, batch, is_masked=False, **settings):
    import transformers  # which takes seconds

    model_class = getattr(transformers, kind)

    def arguments():
        ids = torch.randint(5, 1000, (batch, length), device=module.model.device)
        mask = (torch.arange(length, device=ids.device) < length - 3).long().repeat(batch, 1)
        return (ids, mask) if is_masked else (ids,)

    module = FirstResult(model_class(model_class.config_class(use_cache=False, **settings)))
    return Network(module.half().eval(), arguments)


def image(name, batch):
    import timm  # only a machine with a GPU has it

    # A fresh model has scales of zero, which would hide whole branches, and no statistics.
    module, photos = timm.create_model(name), torch.randn(4, 3, 224, 224)
    for norm in (x for x in module.modules() if isinstance(x, nn.BatchNorm2d)):
        norm.momentum = 1.0
        norm.weight.uniform_(0.3, 0.7)
        norm.bias.normal_(std=0.1)
    for key, weight in module.named_parameters():
        if key.endswith("gamma"):
            weight.fill_(0.3)
    module.train()(photos)
    form = {"dtype": torch.half, "memory_format": torch.channels_last}
    return Network(module.to(**form).eval(), lambda: (photos.new_empty(batch, 3, 224, 224).normal_().to(**form),))


class Sizes(NamedTuple):
    layers: int
    vocabulary: int
    width: int
    inner: int
    heads: int
    key_heads: int
    head: int = 64


class NarrowLinear(nn.Module):
    """Weights of 8 bits, with a scale for each channel."""

    def __init__(self, inputs, outputs, **options):
        super().__init__()
        weight = nn.Linear(inputs, outputs, **options).weight.float()
        self.register_buffer("scale", weight.abs().amax(1, keepdim=True) / 127)
        self.register_buffer("weight", (weight / self.scale).round().to(torch.int8))

    def forward(self, x):
        return functional.linear(x, self.weight.to(x.dtype) * self.scale)


class LlamaLayer(nn.Module):
    """For one new token of each sequence, whose key and value it adds to its caches."""

    def __init__(self, sizes, batch, capacity, linear):
        super().__init__()
        _, _, width, inner, heads, key_heads, self.head = sizes
        self.q, self.k, self.v = (linear(width, count * self.head) for count in (heads, key_heads, key_heads))
        self.o, self.down = linear(heads * self.head, width), linear(inner, width)
        self.gate, self.up = linear(width, inner), linear(width, inner)
        self.before, self.between = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.register_buffer("keys", torch.randn(batch, key_heads, capacity, self.head))
        self.register_buffer("values", torch.randn(batch, key_heads, capacity, self.head))

    def forward(self, x, position, cos, sin, seen):
        h, half = self.before(x), self.head // 2
        q, k, v = (f(h).view(len(x), 1, -1, self.head).transpose(1, 2) for f in (self.q, self.k, self.v))
        q, k = (t * cos + torch.cat([-t[..., half:], t[..., :half]], -1) * sin for t in (q, k))
        self.keys.index_copy_(2, position, k)
        self.values.index_copy_(2, position, v)
        heard = functional.scaled_dot_product_attention(q, self.keys, self.values, seen, enable_gqa=True)
        x = x + self.o(heard.transpose(1, 2).flatten(2))
        h = self.between(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class LlamaStep(nn.Module):
    def __init__(self, sizes, batch, capacity, linear):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(sizes.vocabulary, sizes.width), nn.RMSNorm(sizes.width, 1e-5)
        self.layers = nn.ModuleList(LlamaLayer(sizes, batch, capacity, linear) for _ in range(sizes.layers))
        self.head = linear(sizes.width, sizes.vocabulary)
        self.register_buffer("places", torch.arange(capacity))
        angles = torch.outer(self.places, 1e4 ** (-torch.arange(0, sizes.head, 2) / sizes.head)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, token, position):
        x, seen = self.embedding(token), (self.places <= position).view(1, 1, 1, -1)
        cos, sin = self.cos[position], self.sin[position]
        for layer in self.layers:
            x = layer(x, position, cos, sin, seen)
        return self.head(self.norm(x))


def step(sizes, batch=1, capacity=512, linear=nn.Linear):
    module = LlamaStep(sizes, batch, capacity, functools.partial(linear, bias=False, dtype=torch.half))

    def arguments():
        token = torch.randint(1000, (batch, 1), device=module.places.device)
        return token, torch.randint(capacity // 2, capacity, (1,), device=token.device)

    return Network(module.half().eval(), arguments)


SMALL, LARGE = Sizes(30, 49152, 576, 1536, 9, 3), Sizes(16, 128256, 2048, 8192, 32, 8)
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_SMOLLM2 = {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536, "vocab_size": 49152}
_SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3}
_FOR_A_BATCH = {
    "MiniLM, 32 tokens": functools.partial(text, "BertModel", 32, is_masked=True, **_MINILM),
    "BERT base, 128 tokens": functools.partial(text, "BertModel", 128, is_masked=True),
    "GPT-2, 128 tokens": functools.partial(text, "GPT2LMHeadModel", 128),
    "SmolLM2, 128 tokens": functools.partial(text, "LlamaForCausalLM", 128, **_SMOLLM2),
    "ResNet-50": functools.partial(image, "resnet50"),
    "MobileNetV3": functools.partial(image, "mobilenetv3_large_100"),
    "ConvNeXt tiny": functools.partial(image, "convnext_tiny"),
    "ViT base": functools.partial(image, "vit_base_patch16_224"),
}
SINGLE = {name: functools.partial(make, batch=1) for name, make in _FOR_A_BATCH.items()}
BATCHED = {f"{name}, batch 32": functools.partial(make, batch=32) for name, make in _FOR_A_BATCH.items()}
_STEP_FORMS = {"": {}, ", cache of 4,096": {"capacity": 4096}} | {f", batch {n}": {"batch": n} for n in (4, 8, 16)}
STEPS = {
    name + label: functools.partial(step, sizes, **form)
    for name, sizes in {"135M": SMALL, "1B": LARGE}.items()
    for label, form in _STEP_FORMS.items()
}
NARROW_STEPS = {"1B, 8-bit weights": functools.partial(step, LARGE, linear=NarrowLinear)}


@torch.no_grad()
def network(name, device="cuda"):
    """With the same weights in every process."""
    torch.cuda.empty_cache()  # many processes share the GPU
    torch.manual_seed(0)
    with torch.device(device):
        return (SINGLE | BATCHED | STEPS | NARROW_STEPS)[name]()
