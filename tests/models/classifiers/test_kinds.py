"""The decisions about what a job's classifier is."""

from types import SimpleNamespace

import pytest
from support import MODEL
from torch import nn

import fpray
from fpray.models.classifiers.kinds import ModelKind, ModelOrigin, kind_of, origin_of
from fpray.models.classifiers.settings import AnyClassifier

NET = nn.Identity()
WEIGHTS = SimpleNamespace(transforms=None)
TOKENIZER = SimpleNamespace(mask_token_id=None)


def never_asked():
    pytest.fail("A pair says for itself what its inputs are.")


@pytest.mark.parametrize(
    ("source", "origin"),
    [
        ("nets.py:build", ModelOrigin.FUNCTION),
        (MODEL.name, ModelOrigin.TRAINED),
        ("a-folder-without-a-card", ModelOrigin.PUBLISHED),
        ("timm:resnet18", ModelOrigin.PUBLISHED),
        ("hf:owner/name", ModelOrigin.PUBLISHED),
    ],
)
def test_a_source_has_one_origin(source, origin):
    assert origin_of(AnyClassifier(source=source), MODEL.parent) is origin


def test_a_pair_says_what_it_is_and_a_model_alone_goes_by_its_data():
    assert kind_of((NET, WEIGHTS), never_asked) is ModelKind.TORCHVISION_PAIR
    assert kind_of((NET, TOKENIZER), never_asked) is ModelKind.TEXT_PAIR
    assert kind_of(NET, lambda: True) is ModelKind.TABLE_MODEL
    assert kind_of(NET, lambda: False) is ModelKind.IMAGE_NETWORK


@pytest.mark.parametrize("items", [(), (NET,), (NET, NET), (TOKENIZER, NET), (NET, TOKENIZER, WEIGHTS)])
def test_any_other_tuple_is_refused(items):
    with pytest.raises(fpray.JobError, match="a pair is a torchvision model and its weights"):
        kind_of(items, never_asked)
