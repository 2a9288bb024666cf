"""A real sentiment model, against the libraries' own explainers for text."""

from functools import cache

import numpy as np
import pytest
import shap
import torch
from captum.attr import LayerIntegratedGradients
from lime.lime_text import LimeTextExplainer
from support import ROOT, command, first_system, records
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import fpray
from fpray.families.features.explainers.base import Query

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXT = "bland food but great service"


@cache
def pair():
    return AutoModelForSequenceClassification.from_pretrained(NAME).eval(), AutoTokenizer.from_pretrained(NAME)


@torch.no_grad()
def logits(texts):
    return pair()[0](**pair()[1](list(texts), return_tensors="pt")).logits.double()


def scores(explainer, text=TEXT):
    system = first_system(pair(), [text], explainer, [0])
    return system.explainer.scores(Query(system.cut, system.cut.live(), torch.tensor([1]), [7]))[0]


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_lime_is_limes(engine):
    library = LimeTextExplainer(bow=False, mask_string="[MASK]", random_state=7)
    explanation = library.explain_instance(TEXT, lambda texts: logits(texts).softmax(1).numpy(), num_samples=20)
    expected = explanation.local_exp[1]
    found = scores({"name": "lime", "samples": 20, "engine": engine})
    np.testing.assert_allclose(found, [weight for _, weight in sorted(expected)], atol=1e-4)


def test_shap_is_the_exact_shapley_value():
    def masked(masks):
        return logits(" ".join(np.where(mask, TEXT.split(), "[MASK]")) for mask in masks)[:, 1].numpy()

    expected = shap.explainers.Exact(masked, np.zeros((1, 5)))(np.ones((1, 5))).values[0]
    np.testing.assert_allclose(scores({"name": "shap"}), expected, atol=1e-3)


def test_integrated_gradients_are_captums_summed_over_a_words_tokens():
    net, tokenizer = pair()
    text = "an overpriced pho"
    encoded = tokenizer(text, return_tensors="pt")
    ids = encoded["input_ids"]
    words = encoded.word_ids()
    is_special = torch.tensor([word is None for word in words])
    baseline = ids.where(is_special, tokenizer.mask_token_id)
    library = LayerIntegratedGradients(lambda ids: net(ids).logits, net.get_input_embeddings())
    tokens = library.attribute(ids, baseline, target=1, n_steps=20).sum(2)[0]
    expected = [sum(score for score, word in zip(tokens.tolist(), words, strict=True) if word == w) for w in range(3)]
    assert len(words) > 5
    np.testing.assert_allclose(scores({"name": "integrated-gradients", "samples": 20}, text), expected, atol=1e-3)


def test_special_tokens_stay_and_typed_ones_are_text():
    traced = fpray.trace(pair(), ["awful", "a [SEP] b", " ", "so " * 600], "random", controls=[], seed=1)
    rows = records(traced, "SELECT features, error FROM traces")
    assert [row["features"] for row in rows[:2]] == [["awful"], ["a", "[", "SEP", "]", "b"]]
    assert "empty" in rows[2]["error"] and "602 tokens" in rows[3]["error"]
    empty_steps = records(traced, "FROM steps WHERE input_id < 2 AND size = 0")
    assert empty_steps
    for step in empty_steps:
        p = logits([" ".join(["[MASK]"] * len(step["mask"]))]).softmax(1)[0]
        assert min(abs(p - step["confidence"])) < 1e-4


@pytest.mark.slow
def test_the_example_runs_and_show_prints_the_sentence_as_it_shrinks(ray_cluster, tmp_path):
    changes = {"data.limit": 2, "sweep.explainer": [{"name": "lime", "samples": 30}], "controls": ["random_mask"]}
    run = fpray.run(ROOT / "jobs" / "text.yaml", tmp_path, set=changes, workers=1)
    assert run.sql("SELECT label, prediction FROM traces ORDER BY input_id").fetchall() == [(1, 1), (0, 0)]
    lines = command("show", tmp_path, 1).out.splitlines()
    assert any("Crust is not good." in line for line in lines) and "not" in lines[-2] and "_" in lines[-2]
