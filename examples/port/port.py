"""The model in MindSpore, with the original's names. FAULT plants a bug."""

import os

import mindspore
from mindspore import nn, ops

FAULT = os.environ.get("FAULT")


class Attention(nn.Cell):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Dense(width, 3 * width, has_bias=False)
        self.mix = nn.Dense(width, width)

    def construct(self, x):
        batch, length, width = x.shape
        parts = self.qkv(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = parts[0], parts[1], parts[2]
        scores = query @ key.swapaxes(-1, -2) / (width // self.heads) ** 0.5
        attended = ops.softmax(scores, -1) @ value
        return self.mix(attended.swapaxes(1, 2).reshape(batch, length, width))


class Model(nn.Cell):
    def __init__(self, words=50, width=32, heads=4):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.norm = nn.LayerNorm([width], epsilon=1e-5)
        self.attention = Attention(width, heads)
        # MindSpore's default is the approximation, and PyTorch's is not.
        self.act = nn.GELU(approximate=FAULT == "gelu")
        self.head = nn.Dense(width, words)

    def construct(self, tokens):
        x = self.embed(tokens)
        return self.head(self.act(x + self.attention(self.norm(x))))


def in_pytorch(name):
    return (
        name.replace("embedding_table", "weight").replace("gamma", "weight").replace("beta", "bias")
    )


def load(weights_of):
    model = Model()
    for name, parameter in model.parameters_and_names():
        weights = weights_of(in_pytorch(name), parameter.shape)
        if FAULT == "transposed" and name == "attention.mix.weight":
            weights = weights.T.copy()
        parameter.set_data(mindspore.Tensor(weights))
    return model


def train_step(model, tokens, rate):
    targets = mindspore.Tensor(tokens[:, 1:].flatten(), mindspore.int32)

    def loss(inputs):
        return ops.cross_entropy(model(inputs).flatten(start_dim=0, end_dim=1), targets)

    parameters = model.trainable_params()
    gradients = mindspore.grad(loss, None, parameters)(mindspore.Tensor(tokens[:, :-1]))
    nn.SGD(parameters, learning_rate=rate)(gradients)
