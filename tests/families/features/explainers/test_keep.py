"""Which features a step keeps, given their scores."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from fpray.families.features.explainers.keep import keep_above_mean, keep_mass

scored = st.lists(st.tuples(st.integers(-8, 8), st.booleans()), min_size=1, max_size=12)


@given(scored, st.sampled_from([0.25, 0.5, 0.75, 1.0]))
def test_keep_mass_takes_the_fewest_that_reach_the_share(features, share):
    candidates = sorted((-score, i) for i, (score, live) in enumerate(features) if live and score > 0)
    expected, total = [], -sum(score for score, _ in candidates)
    while sum(features[i][0] for i in expected) < share * total:
        expected.append(candidates[len(expected)][1])
    scores, live = (torch.tensor([column]) for column in zip(*features, strict=True))
    assert keep_mass(scores.double(), live, share)[0].nonzero().flatten().tolist() == sorted(expected)


def test_the_mean_is_of_all_features_and_not_of_those_left_or_the_padding():
    scores, live = torch.tensor([[6.0, 3, 2, -1, 0]]), torch.tensor([[True, True, True, False, False]])
    assert keep_above_mean(scores, live, torch.tensor([4])).tolist() == [[True, True, False, False, False]]
    assert keep_above_mean(scores + 0.0, live, torch.tensor([6])).tolist() == [[True, True, True, False, False]]
