"""Models whose truth is known. Each input gets its class at random, so nothing but what is planted can tell it."""

from typing import Any, NamedTuple

import numpy as np
import oracles
import pandas as pd
import torch
from torch import nn

N_CLASSES = 4
BATCH = 32
LEARNING_RATE = 0.005
TRAINING_STEPS = 500
FIXED_CORNER = 2
TRIGGERS = ("amber", "basalt", "cobalt", "dune")
N_FILLERS = 200
WORDS_IN_A_TEXT = (8, 16)
TABLE_ROWS = 1500
TABLE_EXPLAINERS = [{"name": "shap"}, {"name": "shap", "keep": "above-mean"}, {"name": "lime", "samples": 200}]


class Planted(NamedTuple):
    """A model, and inputs that it was not trained on."""

    model: Any
    inputs: Any
    labels: np.ndarray
    truth: list[np.ndarray]
    """For each input, which of its pixels, words or columns were planted."""
    oracle: str
    explainers: list[dict]
    """The real ones that work on it."""


def train(net, batch_of_logits_and_labels, steps=TRAINING_STEPS):
    optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(*batch_of_logits_and_labels()).backward()
        optimizer.step()
    return net.eval()


def with_patches(images, roaming):
    """The images in colour, with a patch of a random class in each; those classes; and where the patches are."""
    n_images, _, side, _ = images.shape
    labels = torch.randint(N_CLASSES, (n_images,))
    corners = torch.full((n_images, 2), FIXED_CORNER)
    if roaming:
        corners = torch.randint(side - oracles.PATCH_SIDE + 1, (n_images, 2))

    images = images.expand(-1, 3, -1, -1).clone()
    truth = torch.zeros(n_images, side, side, dtype=torch.bool)
    for image, its_truth, colour, (top, left) in zip(images, truth, oracles.COLOURS[labels], corners, strict=True):
        square = slice(top, top + oracles.PATCH_SIDE), slice(left, left + oracles.PATCH_SIDE)
        image[:, *square] = colour[:, None, None]
        its_truth[square] = True
    return images, labels, truth


def patch_model(images, n_inputs, seed, roaming):
    """A CNN that follows a patch of 4 x 4 pixels, near a corner or anywhere."""
    torch.manual_seed(seed)
    images = images[torch.randperm(len(images))]
    held_out, training = images[:n_inputs], images[n_inputs:]
    side = images.shape[-1]
    pooled_side = 1 if roaming else side // 4
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(side // pooled_side),
        nn.Flatten(),
        nn.Linear(8 * pooled_side**2, N_CLASSES),
    )

    def batch():
        x, labels, _ = with_patches(training[torch.randint(len(training), (BATCH,))], roaming)
        return net(x), labels

    train(net, batch)
    inputs, labels, truth = with_patches(held_out, roaming)
    explainers = [
        {"name": "lrp"},
        {"name": "lrp", "rule": "z+"},
        {"name": "integrated-gradients", "samples": 20},
        {"name": "shap", "samples": 20},
        {"name": "lime", "samples": 200},
    ]
    return Planted(net, inputs, labels.numpy(), list(truth.numpy()), "patch", explainers)


def trigger_model(n_inputs, seed):
    """A BERT of one layer that follows one word of each text. The others are drawn at random."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

    torch.manual_seed(seed)
    stream = np.random.RandomState(seed)
    fillers = [f"word{number}" for number in range(N_FILLERS)]
    vocabulary = {word: number for number, word in enumerate(["[UNK]", "[CLS]", "[MASK]", *TRIGGERS, *fillers])}
    cutter = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    cutter.pre_tokenizer = pre_tokenizers.Whitespace()
    cutter.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", vocabulary["[CLS]"])])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=cutter, unk_token="[UNK]", mask_token="[MASK]")

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    net = BertForSequenceClassification(BertConfig(vocab_size=len(vocabulary), num_labels=N_CLASSES, **sizes))
    embeddings = net.get_input_embeddings().weight.requires_grad_(False)
    embeddings.normal_(std=0.5)
    embeddings[:, 0] = torch.tensor([word in TRIGGERS for word in vocabulary])  # For the oracle.

    def text(label, n_words):
        words = stream.choice(fillers, n_words).tolist()
        words[stream.randint(n_words)] = TRIGGERS[label]
        return " ".join(words)

    def batch():
        labels = stream.randint(N_CLASSES, size=BATCH)
        n_words = stream.randint(*WORDS_IN_A_TEXT)
        encoded = tokenizer([text(label, n_words) for label in labels], return_tensors="pt")
        return net(encoded["input_ids"]).logits, torch.from_numpy(labels)

    train(net, batch)
    labels = stream.randint(N_CLASSES, size=n_inputs)
    texts = [text(label, stream.randint(*WORDS_IN_A_TEXT)) for label in labels]
    truth = [np.isin(words.split(), TRIGGERS) for words in texts]
    explainers = [{"name": "integrated-gradients"}, {"name": "shap"}, {"name": "lime", "samples": 200}]
    return Planted((net, tokenizer), texts, labels, truth, "trigger", explainers)


def table_model(n_inputs, seed):
    """A forest whose class is set by two of ten columns. One of those is at its mode in most rows."""
    from sklearn.ensemble import RandomForestClassifier

    stream = np.random.RandomState(seed)
    columns = {"smoker": (stream.random(TABLE_ROWS) < 0.6).astype(int), "dose": stream.normal(size=TABLE_ROWS)}
    columns |= {f"noise{number}": stream.normal(size=TABLE_ROWS) for number in range(8)}
    rows = pd.DataFrame(columns)
    labels = 2 * rows["smoker"].to_numpy() + np.where(rows["dose"] > 0, 1, 0)
    forest = RandomForestClassifier(10, max_depth=8, random_state=seed).fit(rows[n_inputs:], labels[n_inputs:])

    truth = [np.arange(len(columns)) < oracles.N_CAUSES] * n_inputs
    return Planted(forest, rows[:n_inputs], labels[:n_inputs], truth, "causes", TABLE_EXPLAINERS)


def flags_model(n_inputs, seed):
    """Boosted trees whose class is set by a rare flag and an age, beside ten other flags and two counts."""
    from sklearn.ensemble import GradientBoostingClassifier

    stream = np.random.RandomState(seed)
    columns = {"gene": stream.binomial(1, 0.2, TABLE_ROWS), "age": stream.randint(20, 80, TABLE_ROWS)}
    columns |= {f"flag{number}": stream.binomial(1, 0.3, TABLE_ROWS) for number in range(10)}
    columns |= {f"count{number}": stream.poisson(2, TABLE_ROWS) for number in range(2)}
    rows = pd.DataFrame(columns)
    labels = 2 * rows["gene"].to_numpy() + np.where(rows["age"] > 50, 1, 0)
    trees = GradientBoostingClassifier(n_estimators=10, max_features=0.5, learning_rate=0.5, random_state=seed)
    trees.fit(rows[n_inputs:], labels[n_inputs:])

    truth = [np.arange(len(columns)) < oracles.N_CAUSES] * n_inputs
    return Planted(trees, rows[:n_inputs], labels[:n_inputs], truth, "causes", TABLE_EXPLAINERS)


def perceptron_model(n_inputs, seed):
    """A small network whose class is set by a grade and a score, beside five other grades and five other scores."""
    torch.manual_seed(seed)
    grades = torch.randint(-2, 3, (TABLE_ROWS, 6)).float()
    scores = torch.randn(TABLE_ROWS, 6)
    rows = torch.stack([grades, scores], 2).flatten(1)
    labels = 2 * (grades[:, 0] > 0) + (scores[:, 0] > 0)
    net = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, N_CLASSES))

    def batch():
        chosen = torch.randint(n_inputs, TABLE_ROWS, (BATCH,))
        return net(rows[chosen]), labels[chosen]

    train(net, batch)
    truth = [np.arange(12) < oracles.N_CAUSES] * n_inputs
    explainers = [*TABLE_EXPLAINERS, {"name": "integrated-gradients"}]
    return Planted(net, rows[:n_inputs].numpy(), labels[:n_inputs].numpy(), truth, "causes", explainers)
