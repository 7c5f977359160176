"""Three real architectures with random weights, and changes to plant in each.

A bug has the layer at which it must be caught. A change takes the ``Job``, and alters it in place.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import torch
import transformers
from torch import nn
from transformers.models.llama import modeling_llama


@dataclass
class Job:
    model: nn.Module
    batch: torch.Tensor
    targets: torch.Tensor
    optimizer: type
    settings: dict
    reduction: str = "mean"
    after_backward: object = None
    undo: list = field(default_factory=list)

    def layer(self, name):
        return self.model.get_submodule(name)

    def replace(self, owner, name, value):
        self.undo.append(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def train(self, watch, steps):
        optimizer = self.optimizer(self.model.parameters(), **self.settings)
        for _ in range(steps):
            output = self.model(self.batch)
            logits = getattr(output, "logits", output).flatten(0, -2).float()
            loss = nn.functional.cross_entropy(
                logits, self.targets.flatten(), reduction=self.reduction
            )
            optimizer.zero_grad()
            loss.backward()
            if self.after_backward:
                self.after_backward()
            optimizer.step()
            watch.step()


def llama():
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=500, num_hidden_layers=4, use_cache=False, **sizes)
    config._attn_implementation = "eager"
    tokens = torch.randint(500, (4, 33))
    settings = {"lr": 1e-3, "weight_decay": 0.01}
    model = transformers.LlamaForCausalLM(config)
    return Job(model, tokens[:, :-1], tokens[:, 1:], torch.optim.AdamW, settings)


def resnet50():
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=10))
    settings = {"lr": 1e-3, "momentum": 0.9, "weight_decay": 1e-2}
    images = torch.randn(4, 3, 96, 96)
    return Job(model.train(), images, torch.randint(10, (4,)), torch.optim.SGD, settings)


class Tagger(nn.Module):
    """Its convolution's bias has a gradient that is only noise, as BatchNorm follows."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(300, 64)
        self.conv = nn.Conv1d(64, 64, 3, padding=1)
        self.norm = nn.BatchNorm1d(64)
        self.lstm = nn.LSTM(64, 64, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(128, 64, batch_first=True)
        self.head = nn.Linear(64, 20)

    def forward(self, tokens):
        features = self.norm(self.conv(self.embed(tokens).transpose(1, 2))).relu()
        return self.head(self.gru(self.lstm(features.transpose(1, 2))[0])[0])


def tagger():
    tokens = torch.randint(300, (8, 24))
    settings = {"lr": 1e-3, "weight_decay": 0.01}
    return Job(Tagger(), tokens, torch.randint(20, (8, 24)), torch.optim.AdamW, settings)


# ---- Ways to change a job ----


def attribute(layer, name, value):
    return lambda job: setattr(job.layer(layer), name, value)


def weight(name, change):
    def plant(job):
        parameter = job.model.get_parameter(name)
        parameter.data = change(parameter.data).contiguous()

    return plant


def output(layer, change):
    def plant(job):
        forward = job.layer(layer).forward
        job.layer(layer).forward = lambda *given, **named: change(forward(*given, **named))

    return plant


def function(name, replacement):
    return lambda job: job.replace(modeling_llama, name, replacement)


def setting(**settings):
    return lambda job: job.settings.update(settings)


def in_blocks(count, order):
    return lambda rows: torch.cat([rows.chunk(count)[place] for place in order])


def swap_heads(values):
    return values.unflatten(-1, (4, -1))[..., [1, 0, 2, 3], :].flatten(-2)


def halves_in_wrong_order(values):
    first, second = values.chunk(2, dim=-1)
    return torch.cat([second, -first], dim=-1)


def interleaved_halves(values):
    return torch.stack([-values[..., 1::2], values[..., ::2]], dim=-1).flatten(-2)


def half_of_gradient(values):
    return values.detach() + (values - values.detach()) / 2


def clip(job):
    job.after_backward = lambda: nn.utils.clip_grad_norm_(job.model.parameters(), 1.0)


def sum_for_mean(job):
    job.reduction = "sum"


ATTENTION = "model.layers.{}.self_attn"
MLP = "model.layers.{}.mlp"
BLOCK = "resnet.encoder.stages.{}.layers.{}"
STEM = "resnet.embedder.embedder"
UPDATE = "an update"

# What the bug is, how to plant it, and the start of the name that must differ first.
BUGS = {
    llama: [
        (
            "no rotary embeddings",
            function("apply_rotary_pos_emb", lambda q, k, *_: (q, k)),
            ATTENTION.format(0),
        ),
        (
            "rotary halves in the wrong order",
            function("rotate_half", halves_in_wrong_order),
            ATTENTION.format(0),
        ),
        (
            "interleaved rotary halves",
            function("rotate_half", interleaved_halves),
            ATTENTION.format(0),
        ),
        (
            "swapped heads",
            output(f"{ATTENTION.format(2)}.v_proj", swap_heads),
            f"{ATTENTION.format(2)}.v_proj",
        ),
        (
            "a transposed square matrix",
            weight(f"{ATTENTION.format(1)}.o_proj.weight", torch.t),
            f"{ATTENTION.format(1)}.o_proj",
        ),
        ("a rolled batch", output(MLP.format(1), lambda values: values.roll(1, 0)), MLP.format(1)),
        (
            "no scale in attention",
            attribute(ATTENTION.format(3), "scaling", 1.0),
            ATTENTION.format(3),
        ),
        (
            "scale by the model's width",
            attribute(ATTENTION.format(3), "scaling", 128**-0.5),
            ATTENTION.format(3),
        ),
        (
            "GELU for SiLU",
            lambda job: setattr(
                job.layer(f"{MLP.format(2)}.act_fn"), "forward", nn.functional.gelu
            ),
            MLP.format(2),
        ),
        (
            "another epsilon in a norm",
            attribute("model.layers.1.input_layernorm", "variance_epsilon", 1e-5),
            "model.layers.1.input_layernorm",
        ),
        (
            "scaled embeddings",
            output("model.embed_tokens", lambda values: values * math.sqrt(128)),
            "model.embed_tokens",
        ),
        (
            "a cast to bfloat16 and back",
            output(MLP.format(3), lambda values: values.bfloat16().float()),
            MLP.format(3),
        ),
        ("half of a gradient", output(MLP.format(2), half_of_gradient), MLP.format(2)),
        ("a sum for a mean in the loss", sum_for_mean, "output"),
        ("no weight decay", setting(weight_decay=0.0), UPDATE),
        ("a rate 10% higher", setting(lr=1.1e-3), UPDATE),
    ],
    resnet50: [
        (
            "another epsilon in BatchNorm",
            attribute(f"{STEM}.normalization", "eps", 1e-3),
            f"{STEM}.normalization",
        ),
        (
            "BatchNorm's momentum the other way round",
            attribute(f"{STEM}.normalization", "momentum", 0.9),
            f"{STEM}.normalization.running",
        ),
        (
            "BatchNorm in eval mode",
            attribute(f"{BLOCK.format(2, 1)}.layer.1.normalization", "training", False),
            f"{BLOCK.format(2, 1)}.layer.1.normalization",
        ),
        (
            "a flipped kernel",
            weight(
                f"{BLOCK.format(1, 1)}.layer.1.convolution.weight", lambda kernel: kernel.flip(2, 3)
            ),
            f"{BLOCK.format(1, 1)}.layer.1.convolution",
        ),
        (
            "a kernel's axes swapped",
            weight(
                f"{BLOCK.format(3, 2)}.layer.1.convolution.weight",
                lambda kernel: kernel.transpose(2, 3),
            ),
            f"{BLOCK.format(3, 2)}.layer.1.convolution",
        ),
        (
            "BGR for RGB",
            weight(f"{STEM}.convolution.weight", lambda kernel: kernel.flip(1)),
            f"{STEM}.convolution",
        ),
        (
            "reflection for zero padding",
            attribute(f"{STEM}.convolution", "padding_mode", "reflect"),
            f"{STEM}.convolution",
        ),
        (
            "pooling that rounds up",
            attribute("resnet.embedder.pooler", "ceil_mode", True),
            "resnet.embedder.pooler",
        ),
        (
            "ReLU6 for ReLU",
            output(f"{BLOCK.format(2, 5)}.activation", lambda values: values.clamp(max=6)),
            f"{BLOCK.format(2, 5)}.activation",
        ),
        ("clipped gradients", clip, UPDATE),
        ("Nesterov's momentum", setting(nesterov=True), UPDATE),
        ("no weight decay", setting(weight_decay=0.0), UPDATE),
    ],
    tagger: [
        (
            "the LSTM's gates in another order",
            weight("lstm.weight_ih_l1", in_blocks(4, [0, 2, 1, 3])),
            "lstm",
        ),
        (
            "the GRU's gates in another order",
            weight("gru.weight_hh_l0", in_blocks(3, [1, 0, 2])),
            "gru",
        ),
        ("time taken for the batch", attribute("gru", "batch_first", False), "gru"),
        ("one of two biases left out", weight("lstm.bias_hh_l0", torch.zeros_like), "lstm"),
        ("dropout left on", attribute("lstm", "dropout", 0.1), "lstm"),
        (
            "a sequence that is off by one",
            output("embed", lambda values: values.roll(1, 1)),
            "embed",
        ),
        ("a frozen layer", lambda job: job.layer("embed").requires_grad_(False), "conv.input"),
        ("no weight decay", setting(weight_decay=0.0), UPDATE),
        ("another epsilon in Adam", setting(eps=1e-6), UPDATE),
    ],
}


def threads(job):
    torch.set_num_threads(2)
    job.undo.append(partial(torch.set_num_threads, 1))


def without_onednn(job):
    job.replace(torch.backends.mkldnn, "enabled", False)


def fused_attention(job):
    job.model.set_attn_implementation("sdpa")


def checkpointing(job):
    job.model.gradient_checkpointing_enable({"use_reentrant": False})


def channels_last(job):
    job.model.to(memory_format=torch.channels_last)
    job.batch = job.batch.contiguous(memory_format=torch.channels_last)


def in_place(job):
    for layer in job.model.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True


def transposed_in_memory(values):
    return values.transpose(0, 1).contiguous().transpose(0, 1)


HARMLESS = {
    llama: [
        ("two threads", threads),
        ("fused attention", fused_attention),
        ("checkpointing", checkpointing),
        ("a fused optimiser", setting(fused=True)),
        ("an output with other strides", output(MLP.format(1), transposed_in_memory)),
    ],
    resnet50: [
        ("two threads", threads),
        ("channels_last", channels_last),
        ("other convolution kernels", without_onednn),
        ("in-place ReLUs", in_place),
        ("a foreach optimiser", setting(foreach=True)),
    ],
    tagger: [
        ("two threads", threads),
        ("other LSTM kernels", without_onednn),
        ("a fused optimiser", setting(fused=True)),
    ],
}
