"""The three media, against answers that can be worked out on paper."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from transformers import PreTrainedTokenizerFast

from fpray.core.errors import JobError
from fpray.core.work import Failure
from fpray.inputs.cutting import Cutting, Grain
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.inputs.medium import continuous
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.table.source import Expected, held_table
from fpray.inputs.text.medium import TextMedium


def cut_of(medium, inputs, **settings):
    cutting = medium.with_defaults(Cutting(**settings), Grain.FINE)
    return medium.cut(inputs, cutting, "cpu", torch.float64)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def refused(message):
    return pytest.raises(JobError, match=re.escape(message))


# Images

SMALL = ImageMedium((1, 28, 64))
LARGE = ImageMedium((3, 224, 96))
NORMALIZED = ImageMedium((2, 1, 2), normalize=Normalize(mean=(0.5, 0.25), std=(0.5, 0.25)))
TWO_PIXELS = np.float32([[[0, 1]], [[0.25, 0.5]]])
"""For `NORMALIZED`, whose network receives it as [[[-1, 1]], [[0, 1]]]."""


def test_patches_count_row_by_row_and_are_smaller_at_a_ragged_edge():
    medium = ImageMedium((2, 3, 5))
    cut = cut_of(medium, [np.ones((2, 3, 5), np.float32)], patch_size=2)
    assert cut.segments.tolist() == [[[0, 0, 1, 1, 2], [0, 0, 1, 1, 2], [3, 3, 4, 4, 5]]]
    assert_close(medium.shares(cut), np.array([[4, 4, 2, 2, 2, 1]]) / 15)
    assert cut.pool(cut.x).tolist() == [[8, 8, 4, 4, 4, 2]]

    mask = torch.tensor([[False, False, True, True, False, False]])
    each_channel = [[0, 0, 0, 0, 1], [0, 0, 0, 0, 1], [1, 1, 0, 0, 0]]
    assert cut.support(mask).tolist() == [[each_channel, each_channel]]


def test_a_pixel_is_live_if_any_channel_differs_from_the_baseline():
    image = np.float32([[[0, 0, 1]], [[0, 1, 1]]])
    assert cut_of(ImageMedium((2, 1, 3)), [image]).live().tolist() == [[False, True, True]]


def test_superpixels_follow_an_edge():
    image = np.zeros((1, 12, 12), np.float32)
    image[:, :, 5:] = 1
    medium = ImageMedium((1, 12, 12))
    cut = cut_of(medium, [image], segments=4)
    left = set(cut.segments[0, :, :5].flatten().tolist())
    right = set(cut.segments[0, :, 5:].flatten().tolist())
    assert left.isdisjoint(right)
    assert left | right == set(range(cut.width))
    description = medium.describe(image, Cutting(features="superpixels"), cut.segments[0])
    assert description.segments.tolist() == cut.segments.flatten().tolist()


def test_zero_is_the_networks_zero_and_a_number_is_a_colour():
    zero = cut_of(NORMALIZED, [TWO_PIXELS], baseline="zero")
    assert zero.x.tolist() == [[[[-1, 1]], [[0, 1]]]]
    assert zero.baseline.tolist() == [[[[0, 0]], [[0, 0]]]]
    assert cut_of(NORMALIZED, [TWO_PIXELS], baseline=0.0).baseline.tolist() == [[[[-1, -1]], [[-1, -1]]]]
    assert cut_of(NORMALIZED, [TWO_PIXELS], baseline=1.0).baseline.tolist() == [[[[1, 1]], [[3, 3]]]]


def test_the_mean_baseline_is_each_channels_over_the_readable_images():
    drawn = [TWO_PIXELS, b"no image", np.ones_like(TWO_PIXELS)]
    cutting = NORMALIZED.fitted(Cutting(baseline="mean"), lambda count, purpose: drawn)
    assert cutting.channel_means == (0.75, 0.6875)
    cut = NORMALIZED.cut([TWO_PIXELS], cutting, "cpu", torch.float64)
    assert cut.baseline.tolist() == [[[[0.5, 0.5]], [[1.75, 1.75]]]]
    with refused("none of the images drawn for the mean can be read"):
        NORMALIZED.fitted(Cutting(baseline="mean"), lambda count, purpose: [b"no image"])


def test_a_blurred_point_is_a_gaussian_within_its_own_channel_and_image():
    images = np.zeros((2, 2, 17, 17), np.float32)
    images[0, 0, 8, 8] = 1
    cut = cut_of(ImageMedium((2, 17, 17)), list(images), baseline="blur", blur_sigma=2.0)
    bell = np.exp(-(np.arange(-8, 9) ** 2) / (2 * 2.0**2))
    expected = np.zeros(images.shape)
    expected[0, 0] = np.outer(bell, bell) / bell.sum() ** 2
    assert_close(cut.baseline, expected)


@pytest.mark.parametrize(
    ("medium", "grain", "settings", "defaults"),
    [
        (SMALL, Grain.FINE, {}, {"features": "pixels"}),
        (LARGE, Grain.FINE, {}, {"features": "pixels"}),
        (SMALL, Grain.COARSE, {}, {"features": "patches", "patch_size": 4}),
        (LARGE, Grain.COARSE, {}, {"features": "patches", "patch_size": 16}),
        (SMALL, Grain.SEGMENTED, {}, {"features": "patches", "patch_size": 4}),
        (LARGE, Grain.SEGMENTED, {}, {"features": "superpixels"}),
        (LARGE, Grain.SEGMENTED, {"patch_size": 7}, {"features": "patches"}),
        (SMALL, Grain.FINE, {"segments": 9}, {"features": "superpixels"}),
        (SMALL, Grain.FINE, {"features": "superpixels"}, {"segments": 50}),
        (LARGE, Grain.FINE, {"baseline": "blur"}, {"features": "pixels", "blur_sigma": 12}),
    ],
)
def test_an_images_defaults_follow_its_size_and_the_explainer(medium, grain, settings, defaults):
    expected = {"baseline": "zero"} | settings | defaults
    assert medium.with_defaults(Cutting(**settings), grain) == Cutting(**expected)


def test_an_image_moves_and_is_measured_in_pixels_whatever_the_network_receives():
    x = cut_of(NORMALIZED, [TWO_PIXELS, np.zeros_like(TWO_PIXELS)]).x
    room = NORMALIZED.room(x)
    assert room.unit.flatten().tolist() == [2, 4]
    assert room.low.flatten().tolist() == [-1, -1]
    assert room.high.flatten().tolist() == [1, 3]

    change = torch.tensor([[[[1.0, -1.0]], [[1.0, 0.0]]]])
    assert NORMALIZED.shifted(TWO_PIXELS, change).tolist() == [[[0.5, 0.5]], [[0.5, 0.5]]]
    image, black = NORMALIZED.vectors(x)
    assert (image - black).tolist() == [0, 1, 0.25, 0.5]
    assert NORMALIZED.natural(TWO_PIXELS, x[0], np.ones(2, bool)).tolist() == TWO_PIXELS.tolist()


def test_a_snapshot_shows_the_pixels_and_the_baselines_colour():
    medium = ImageMedium((1, 1, 2), normalize=Normalize(mean=0.2, std=0.5))
    cut = cut_of(medium, [np.float32([[[0, 1]]])])
    snapshot = medium.snapshot(cut.x[0], cut.baseline[0])
    assert np.asarray(Image.open(io.BytesIO(snapshot.image))).tolist() == [[0, 255]]
    assert np.asarray(Image.open(io.BytesIO(snapshot.baseline))).tolist() == [[51, 51]]


# Text

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dull", "film", "##ish"]
SENTENCE = "a  dullish film"
"""Its tokens are 1, 4, 5, 7, 6 and 2."""


@pytest.fixture(scope="module")
def text():
    """A medium in which each token's embedding is its own number."""
    tokenizer = Tokenizer(models.WordPiece({token: number for number, token in enumerate(VOCABULARY)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    embedding = nn.Embedding.from_pretrained(torch.arange(len(VOCABULARY)).double()[:, None])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, sep_token="[SEP]")
    return TextMedium(wrapped, embedding, most_tokens=6, mask_token=3)


@pytest.mark.parametrize(
    ("baseline", "expected"), [(None, [1, 3, 3, 3, 6, 2]), ("mask", [1, 3, 3, 3, 6, 2]), ("zero", [1, 0, 0, 0, 6, 2])]
)
def test_a_word_goes_with_all_its_tokens_and_special_tokens_stay(text, baseline, expected):
    cut = cut_of(text, [text.decode(SENTENCE)], baseline=baseline)
    assert cut.x.tolist() == [[[1, 4, 5, 7, 6, 2]]]
    assert cut.support(torch.tensor([[False, False, True]])).tolist() == [[expected]]


def test_words_have_equal_shares_and_padding_has_none(text):
    three_words, four_words = text.decode(SENTENCE), text.decode("a dull dull film")
    assert text.batch_key(three_words) == text.batch_key(four_words)
    assert text.batch_key(three_words) != text.batch_key(text.decode("a dull film"))
    cut = cut_of(text, [three_words, four_words])
    assert_close(text.shares(cut), [[1 / 3, 1 / 3, 1 / 3, 0], [1 / 4, 1 / 4, 1 / 4, 1 / 4]])
    assert cut.live().tolist() == [[True, True, True, False], [True, True, True, True]]


def test_what_is_left_of_a_text_keeps_its_spacing(text):
    tokens = text.decode(SENTENCE)
    assert text.what_is_left(tokens, np.array([True, False, True])) == "a  _ film"
    assert text.what_is_left(tokens, np.array([False, True, False, False])) == "_  dullish _"
    assert text.describe(tokens, Cutting(), None) == (SENTENCE, ["a", "dullish", "film"], None)


def test_a_typed_special_token_is_text(text):
    assert text.decode("a [SEP]").ids.tolist() == [1, 4, 0, 0, 0, 2]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (None, "the text is empty"),
        (" \n", "the text is empty"),
        ("a \ud83d", "the text has half of a surrogate pair, which is no character"),
        ("a a a a a", "the text has 7 tokens, and the model takes 6"),
    ],
)
def test_a_text_that_the_model_cant_take_is_a_failure(text, stored, cause):
    assert text.decode(stored) == Failure(cause)


# Tables

ROWS = pd.DataFrame({"mass": [1.0, 1.0, 5.0, 5.0], "legs": [2, 2, 4, 4], "colour": ["red", "blue", "green", "red"]})
"""The medians are 3 and, of whole numbers, 2. The standard deviations are 2 and 1."""
SOURCE = held_table(ROWS, None, Expected())
TABLE = TableMedium(SOURCE.layout)
GREEN_ROW = SOURCE.rows([2])[0]


def test_a_removed_column_gets_its_median_or_its_most_common_category():
    cut = cut_of(TABLE, list(SOURCE.rows(range(len(SOURCE)))), baseline="median")
    nothing = np.zeros(3, bool)
    removed = cut[2:3].support(torch.from_numpy(nothing)[None])
    typical = {"mass": 3, "legs": 2, "colour": "red"}
    assert TABLE.layout.record(removed[0, 0].numpy()) == typical
    assert TABLE.natural(GREEN_ROW, removed[0], nothing) == typical
    assert cut.live()[0].tolist() == [True, False, False]
    assert_close(TABLE.shares(cut), np.full((4, 3), 1 / 3))


def test_what_is_left_of_a_row_names_its_columns():
    assert TABLE.what_is_left(GREEN_ROW, np.array([True, False, True])) == "mass = 5, colour = green"
    with_gap = np.array([np.nan, 4, 0])
    assert TABLE.describe(with_gap, Cutting(), None).features == ["mass = missing", "legs = 4", "colour = blue"]


def test_a_row_that_the_model_cant_take_is_a_failure():
    medium = TableMedium(SOURCE.layout, gapless=(1,))
    assert not isinstance(medium.decode(np.array([np.nan, 2, 0])), Failure)
    assert medium.decode(np.array([1, np.nan, 0])) == Failure("`legs` is missing, and the model takes no gap there")
    assert medium.decode(np.array([np.inf, 2, 0])) == Failure("the row has an infinite value")


def test_a_row_moves_in_standard_deviations_and_a_category_does_not_move():
    room = TABLE.room(cut_of(TABLE, [GREEN_ROW]).x)
    assert room.unit.tolist() == [2, 1, 0]
    assert (room.low.item(), room.high.item()) == (-np.inf, np.inf)
    shifted = TABLE.shifted(GREEN_ROW, 0.5 * room.unit[None, None])
    assert TABLE.layout.record(shifted) == {"mass": 6, "legs": 4.5, "colour": "green"}


def test_any_two_categories_are_one_apart():
    vectors = TABLE.vectors(cut_of(TABLE, list(SOURCE.rows(range(len(SOURCE))))).x)
    squared_distances = (vectors - vectors[0]).square().sum(1)
    assert_close(squared_distances, [0, 1, 2**2 + 2**2 + 1, 2**2 + 2**2])


# All three


def test_text_and_tables_have_one_way_to_be_cut(text):
    assert text.with_defaults(Cutting(), Grain.COARSE) == Cutting(features="words", baseline="mask")
    assert TABLE.with_defaults(Cutting(), Grain.COARSE) == Cutting(features="columns", baseline="contrast")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("image", {"features": "words"}, "explainer.features: for images, choose from: pixels, patches, superpixels."),
        ("image", {"baseline": "mask"}, "explainer.baseline: for images, choose from: zero, mean, blur, a number."),
        ("text", {"features": "pixels"}, "explainer.features: for text, choose from: words."),
        ("text", {"baseline": 0.5}, "explainer.baseline: for text, choose from: mask, zero."),
        ("table", {"features": "words"}, "explainer.features: for tables, choose from: columns."),
        ("table", {"baseline": 0.0}, "explainer.baseline: for tables, choose from: contrast, median, a row as"),
        ("image", {"baseline": {"x": 1}}, "explainer.baseline: for images, choose from: zero, mean, blur, a number."),
    ],
)
def test_a_setting_of_another_medium_is_refused(text, name, settings, message):
    medium = {"image": SMALL, "text": text, "table": TABLE}[name]
    with refused(message):
        medium.with_defaults(Cutting(**settings), Grain.FINE)


def test_only_images_and_tables_are_continuous(text):
    assert continuous(SMALL, "audit", "it is") is SMALL
    assert continuous(TABLE, "audit", "it is") is TABLE
    with refused("audit: a word can't be moved a little, so it is for images and tables, not for text."):
        continuous(text, "audit", "it is")
