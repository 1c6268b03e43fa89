"""Small networks of each family, as their users write them. They need PyTorch 2.9 or later, and transformers."""

import math
from dataclasses import dataclass

import torch
import transformers
from torch import nn
from torchvision.models import mobilenetv2, mobilenetv3, resnet


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom = self.block(2, 4), self.block(4, 6), self.block(6, 8)
        self.up, self.joined = nn.ConvTranspose2d(8, 6, 2, 2), self.block(12, 4)
        self.last = nn.Conv2d(8, 3, 1)

    @staticmethod
    def block(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU())

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(nn.functional.max_pool2d(top, 2))
        x = self.joined(torch.cat([middle, self.up(self.bottom(nn.functional.max_pool2d(middle, 2)))], 1))
        x = nn.functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        return self.last(torch.cat([top, x], 1))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.tokens = nn.Embedding(20, 6, padding_idx=0)
        self.cells = kind(6, 5, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(10, 3)

    def forward(self, tokens):
        return self.head(self.cells(self.tokens(tokens))[0][:, -1])


class Encoder(nn.Module):
    """Its layers start as copies of one another, and it has a buffer."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(20, 8)
        angles = torch.arange(16.0)[:, None] / 10000 ** (torch.arange(0, 8, 2) / 8)
        self.register_buffer("places", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        layer = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), nn.Linear(8, 3)

    def forward(self, tokens):
        x = self.tokens(tokens) * math.sqrt(8) + self.places[: tokens.shape[1]]
        return self.head(self.layers(x, src_key_padding_mask=tokens == 0).mean(1))


class Twins(nn.Module):
    """It applies the same layers twice."""

    def __init__(self):
        super().__init__()
        self.shared, self.head = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.SiLU()), nn.Linear(18, 3)

    def forward(self, left, right):
        return self.head((self.shared(left) * self.shared(right)).flatten(1))


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


class MaskedLogits(Logits):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def pooled(width, *layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))


def small_resnet():
    shortcut = nn.Sequential(nn.Conv2d(4, 8, 1, 2, bias=False), nn.BatchNorm2d(8))
    stem = [nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return pooled(8, *stem, resnet.BasicBlock(4, 4), resnet.Bottleneck(4, 2, 2, shortcut))


def small_mobilenet():
    config = mobilenetv3.InvertedResidualConfig(8, 5, 16, 8, True, "HS", 2, 1, 1)
    blocks = [mobilenetv2.InvertedResidual(8, 8, 1, 2), mobilenetv3.InvertedResidual(config, nn.BatchNorm2d)]
    return pooled(8, nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU6(), *blocks)


SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12, "num_labels": 3}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.3}


def bert(attention="sdpa"):
    sizes = {"vocab_size": 20, "max_position_embeddings": 16, "attn_implementation": attention}
    return MaskedLogits(
        transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES | NO_DROPOUT | sizes))
    )


def gpt2(attention="sdpa"):
    sizes = {"vocab_size": 20, "n_positions": 16, "n_embd": 8, "n_layer": 2, "n_head": 2, "initializer_range": 0.3}
    rest = {
        "resid_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "attn_pdrop": 0.0,
        "use_cache": False,
        "attn_implementation": attention,
    }
    config = transformers.GPT2Config(**sizes | rest, bos_token_id=0, eos_token_id=0)
    return MaskedLogits(transformers.GPT2LMHeadModel(config))


def vit():
    config = transformers.ViTConfig(**SIZES | NO_DROPOUT, image_size=8, patch_size=4)
    return Logits(transformers.ViTForImageClassification(config))


def tokens(count, length=7):
    """With the token 0 as padding."""
    return torch.randint(1, 20, (count, length)) * (torch.arange(length) < torch.randint(3, length + 1, (count, 1)))


def masked_tokens(count):
    ids = tokens(count)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def numbers(*shape):
    return lambda count: {"input": torch.randn(count, *shape)}


@dataclass
class Family:
    build: object
    inputs: object
    labels: tuple = ()
    is_sequence: bool = False


FAMILIES = {
    "mlp": Family(lambda: nn.Sequential(nn.Linear(5, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 3)), numbers(5)),
    "resnet": Family(small_resnet, numbers(3, 16, 16)),
    "mobilenet": Family(small_mobilenet, numbers(3, 10, 10)),
    "unet": Family(UNet, numbers(2, 8, 8), (8, 8)),
    "lstm": Family(lambda: Recurrent(nn.LSTM), lambda count: {"input": tokens(count)}, (), True),
    "gru": Family(lambda: Recurrent(nn.GRU), lambda count: {"input": tokens(count)}, (), True),
    "bert": Family(bert, masked_tokens, (), True),
    "gpt2": Family(gpt2, masked_tokens, (7,), True),
    "vit": Family(vit, numbers(3, 8, 8)),
    "encoder": Family(Encoder, lambda count: {"input": tokens(count)}, (), True),
    "twins": Family(Twins, lambda count: {"left": torch.randn(count, 3, 4), "right": torch.randn(count, 3, 4)}),
}
