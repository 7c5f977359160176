"""The model in PyTorch."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width)

    def forward(self, x):
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.mix(attended.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, words=50, width=32, heads=4):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.act = nn.GELU()
        self.head = nn.Linear(width, words)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(self.act(x + self.attention(self.norm(x))))


def load(weights_of):
    model = Model()
    for name, parameter in model.named_parameters():
        parameter.data = torch.from_numpy(weights_of(name, parameter.shape))
    return model


def train_step(model, tokens, rate):
    tokens = torch.from_numpy(tokens)
    logits = model(tokens[:, :-1])
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
    torch.optim.SGD(model.parameters(), lr=rate).step()
