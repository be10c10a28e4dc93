"""Small models of the usual kinds, with random weights."""

import torch
from torch import nn
from torch.nn import functional as F


def conv_net():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 8),
    )
    for values in (model[1].weight, model[1].bias, model[1].running_mean, model[1].running_var):
        nn.init.uniform_(values, 0.5, 1.5)
    return model


class Encoder(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.norm = nn.Embedding(50, width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))

    def forward(self, ids, mask):
        x = self.embedding(ids)
        q, k, v = (f(x).unflatten(2, (2, -1)).transpose(1, 2) for f in (self.q, self.k, self.v))
        heard = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        x = self.norm(x + F.gelu(self.o(heard.transpose(1, 2).flatten(2))))
        return {"tokens": x, "first": x[:, 0]}


class Decoder(nn.Module):
    """One step of a Llama's attention, with grouped heads and caches."""

    def __init__(self, size=32, capacity=16):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.norm = nn.Embedding(50, 4 * size), nn.RMSNorm(4 * size, 1e-5)
        self.q, self.k, self.v, self.o = (nn.Linear(4 * size, heads * size, bias=False) for heads in (4, 2, 2, 4))
        self.register_buffer("keys", torch.randn(1, 2, capacity, size))
        self.register_buffer("values", torch.randn(1, 2, capacity, size))

    def forward(self, token, position):
        x = self.norm(self.embedding(token))
        q, k, v = (f(x).view(1, 1, -1, self.keys.shape[3]).transpose(1, 2) for f in (self.q, self.k, self.v))
        self.keys.index_copy_(2, position, k)
        self.values[:, :, position] = v
        seen = torch.arange(self.keys.shape[2], device=x.device) <= position
        heard = F.scaled_dot_product_attention(q, self.keys, self.values, seen.view(1, 1, 1, -1), enable_gqa=True)
        return self.o(heard.transpose(1, 2).flatten(2))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)
