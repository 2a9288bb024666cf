"""The scores of [CLS] and [SEP] belong to no word."""

import pytest
import torch
from support import assert_close, scores
from tiny_nets import bert

TEXT = "a dullish film"
TOKENS_OF_WORDS = [[1], [2, 3], [4]]
"""Token 0 is [CLS], and token 5 is [SEP]."""
MASK = 4


def embedded():
    net, tokenizer = bert()
    return net, net.get_input_embeddings()(tokenizer(TEXT, return_tensors="pt")["input_ids"]).detach()


def by_word(by_token):
    return torch.stack([by_token[tokens].sum() for tokens in TOKENS_OF_WORDS])[None].detach().double()


@pytest.mark.parametrize("method", ["Saliency", "InputXGradient"])
def test_a_gradient_counts_only_a_words_own_tokens(method):
    net, x = embedded()
    (gradient,) = torch.autograd.grad(net(inputs_embeds=x.requires_grad_()).logits[0, 0], x)
    by_token = (gradient.abs() if method == "Saliency" else gradient * x)[0].sum(1)
    assert by_token[0].abs() > 0.01 * by_token.abs().max()
    assert_close(scores(bert(), [TEXT], method, thin=False), by_word(by_token))


@pytest.mark.parametrize("method", ["Occlusion", "FeatureAblation"])
def test_the_first_word_gets_its_whole_effect(method):
    net, x = embedded()
    without = x.clone()
    without[0, 1] = net.get_input_embeddings().weight[MASK]
    effect = net(inputs_embeds=x).logits[0, 0] - net(inputs_embeds=without).logits[0, 0]
    assert scores(bert(), [TEXT], method, thin=False)[0, 0].item() == pytest.approx(effect.item(), rel=1e-3)


@pytest.mark.parametrize("function", ["by_token", "by_word"])
def test_a_users_explainer_counts_each_words_tokens(tmp_path, function):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef by_token(model, x, target):\n    return torch.ones(x.shape[2])\n"
        "def by_word(model, x, target, segments):\n    return [(segments == word).sum() for word in range(3)]"
    )
    assert scores(bert(), [TEXT], f"{tmp_path}/mine.py:{function}", thin=False).tolist() == [[1, 2, 1]]
