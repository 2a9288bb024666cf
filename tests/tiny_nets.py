"""Small random models: one CNN written in several ways, and a classifier of text."""

import torch
from torch import nn
from torch.nn import functional
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dull", "film", "great", "##ish", "café", "cafe"]


def _in_place_unassigned(x):
    x.relu_()
    return x


RELUS = {
    "shared module": nn.ReLU,
    "shared module in place": lambda: nn.ReLU(inplace=True),
    "function": lambda: functional.relu,
    "function in place": lambda: lambda x: functional.relu(x, inplace=True),
    "torch.relu by keyword": lambda: lambda x: torch.relu(input=x),
    "method, its result unused": lambda: _in_place_unassigned,
}
"""The ways to write a ReLU."""


class Cnn(nn.Module):
    """For images of 3 x 12 x 12. Its weights are the same whatever its activation."""

    def __init__(self, activation, pool=lambda x: functional.max_pool2d(x, 2)):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 6, 3, padding=1)
        self.hidden, self.last = nn.Linear(6 * 3 * 3, 8), nn.Linear(8, 3)
        self.activation, self.pool = activation, pool

    def forward(self, x):
        x = self.pool(self.activation(self.first(x)))
        x = self.pool(self.activation(self.second(x)))
        return self.last(self.activation(self.hidden(x.flatten(1))))


class Copy(nn.Module):
    def forward(self, x):
        return x.clone()


def cnn_for_captum():
    """`Cnn` as captum's hooks get it right: a module for each call, and no tensor that two of them hook."""
    net = Cnn(None)
    first, second = ([layer, nn.ReLU(), Copy(), nn.MaxPool2d(2)] for layer in (net.first, net.second))
    return nn.Sequential(*first, *second, nn.Flatten(), net.hidden, nn.ReLU(), net.last)


def noise(n=3, side=12):
    return torch.rand(n, 3, side, side, generator=torch.Generator().manual_seed(1))


def bert(words=WORDS, **tokenizing):
    """A classifier of text, and its tokenizer."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = BertConfig(vocab_size=len(words), max_position_embeddings=32, initializer_range=0.5, **sizes)
    tokenizer = BertTokenizer({word: number for number, word in enumerate(words)}, **tokenizing)
    return BertForSequenceClassification(config).eval(), tokenizer
