"""Scores against the truth, held to scikit-learn's, to counts by hand, and to marks that are painted into images."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score, precision_score, recall_score
from sklearn.tree import DecisionTreeClassifier
from support import demo_net, encoded, images, job, linear, pixels, records
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torchvision.models import ResNet18_Weights
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

import fpray
from fpray.analysis.connection import OpenedRun
from fpray.core.errors import JobError
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.results import Results
from fpray.runner.here import trace_here

BARE = {"controls": [], "verdict": {"sample": 0}}
SCORES = "FROM truth_scores ORDER BY input_id"
KEEP_ALL = "import torch\n\ndef explain(model, x, target):\n    return torch.ones_like(x)\n"


@pytest.fixture(scope="module")
def keep_all(tmp_path_factory):
    """An explainer whose explanation is all that is live."""
    file = tmp_path_factory.mktemp("explainer") / "keep_all.py"
    file.write_text(KEEP_ALL)
    return f"{file}:explain"


def refused(message):
    return pytest.raises(JobError, match=re.escape(message))


def column(results, name):
    return [row[name] for row in records(results, SCORES)]


def planned(data, truth, **changes):
    return plan_run(load(job(data=data, verdict={"sample": 0, "truth": truth}, **changes)))


def here(experiments):
    return Results(OpenedRun.in_memory(*trace_here(experiments, "cpu")))


def box_masks(n):
    masks = np.zeros((n, 28, 28), np.uint8)
    for number, mask in enumerate(masks):
        mask[4:20, 2 + number : 12 + number] = 1
    return masks


@pytest.mark.parametrize("features", ["pixels", "patches", "superpixels"])
def test_images_are_scored_in_pixels_as_scikit_learn_does(features):
    masks = box_masks(4)
    traced = fpray.trace(demo_net(), images(4), {"name": "lrp", "features": features}, truth=masks * 255, **BARE)
    steps = records(traced, "FROM steps ORDER BY step")
    for row, trace in zip(records(traced, SCORES), records(traced, "FROM traces ORDER BY input_id"), strict=True):
        path = [np.array(step["mask"]) for step in steps if step["input_id"] == row["input_id"]]
        truth = masks[row["input_id"]].ravel()
        for prefix, mask in (("first_", path[1]), ("", path[-1])):
            if features == "patches":
                mask = np.kron(mask.reshape(7, 7), np.ones((4, 4), bool)).ravel()
            if features == "superpixels":
                mask = mask[trace["segments"]]
            for name, score in (("precision", precision_score), ("recall", recall_score), ("iou", jaccard_score)):
                assert row[prefix + name] == pytest.approx(score(truth, mask))


def test_no_truth_is_left_out_and_an_empty_explanation_has_no_precision():
    x = torch.tensor([[1, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1], [9, 9, 9, 9]]).float().view(5, 1, 2, 2)
    truth = [[[1, 0], [0, 1]], [[0, 0], [1, 1]], None, [[0, 0], [0, 0]], [[1, 1], [1, 1]]]
    traced = fpray.trace(linear([1.0, 1.0, -1.0, -1.0], bias=(0.0, -100.0)), x, "lrp", truth=truth, **BARE)
    assert column(traced, "precision") == [1 / 2, None, None, None, None]
    assert column(traced, "recall") == [1 / 2, 0, None, None, None]
    assert column(traced, "iou") == [1 / 3, 0, None, None, None]
    assert column(traced, "reachable") == [1 / 2, 1, None, None, None]
    (means,) = records(traced, "truth")
    assert [means[name] for name in ("scored", "without_truth", "errors", "empty")] == [2, 2, 1, 1]
    assert (means["precision"], means["iou"]) == (1 / 2, 1 / 6)
    assert means["recall_margin"] == pytest.approx(12.706205 * 0.25)


@pytest.mark.parametrize("fit", ["resize", "crop", "pad", "own"])
def test_the_truth_follows_a_mark_in_the_image_through_its_preprocessing(fit, keep_all):
    """The image is black but for its box, so that is all that is live. Resizing blurs its edge by a pixel."""
    x = torch.zeros(1, 3, 300, 500)
    x[:, :, 30:160, 60:240] = 1
    net = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000))
    model, settings = net, {"model.input_shape": [3, 200, 200], "model.fit": fit}
    if fit == "own":
        model, settings = (net, ResNet18_Weights.DEFAULT), {}
    explainer = {"name": keep_all, "features": "pixels", "baseline": 0.0}
    truths = [
        x[:, :1],
        {"boxes": [60, 30, 240, 160], "format": "xyxy"},
        {"boxes": [60, 30, 180, 130], "format": "xywh"},
    ]
    rows = [records(fpray.trace(model, x, explainer, truth=one, set=settings, **BARE), SCORES)[0] for one in truths]
    assert rows[0] == rows[1] == rows[2]
    assert rows[0]["recall"] == 1 and rows[0]["iou"] > 0.93


def test_a_truth_that_is_cropped_away_is_left_out():
    settings = {"model.input_shape": [1, 28, 28], "model.fit": "crop"}
    truth = {"boxes": [0, 0, 5, 28], "format": "xyxy"}
    traced = fpray.trace(demo_net(), torch.ones(1, 1, 28, 60), "lrp", truth=truth, set=settings, **BARE)
    assert [(row["scored"], row["without_truth"]) for row in records(traced, "truth")] == [(0, 1)]


def saved_with_truth(folder, n=3):
    """The same images and truths as Parquet, as .npz and as folders. The last image has no truth."""
    stored, _ = pixels(n)
    masks = box_masks(n)
    masks[-1] = 0
    boxes = [[[2 + number, 4, 10, 16]] for number in range(n - 1)]
    table = {
        "image": [encoded(image) for image in stored],
        "mask": [*({"bytes": encoded(mask * 255), "path": None} for mask in masks[:-1]), None],
        "objects": [*({"bbox": box} for box in boxes), {"bbox": []}],
        "written": [*map(json.dumps, boxes), ""],
    }
    pq.write_table(pa.table(table), folder / "data.parquet")
    np.savez_compressed(folder / "data.npz", image=stored, mask=masks)
    for name in ("images/0", "masks/0"):
        (folder / name).mkdir(parents=True)
    for number in range(n):
        Image.fromarray(stored[number]).save(folder / f"images/0/{number}.bmp")
    for number, mode in zip(range(n - 1), ["1", "P"], strict=False):
        Image.fromarray(masks[number] * 255).convert(mode).save(folder / f"masks/0/{number}.png")
    return masks


def test_every_way_to_store_a_truth_gives_the_same_scores(tmp_path):
    masks = saved_with_truth(tmp_path)
    expected = column(fpray.trace(demo_net(), images(3), "lrp", truth=masks, **BARE), "iou")
    assert expected[0] > 0 and expected[2] is None
    for data, truth in [
        ("data.parquet", {"masks": "mask"}),
        ("data.parquet", {"boxes": "objects.bbox", "format": "xywh"}),
        ("data.parquet", {"boxes": "written", "format": "xywh"}),
        ("data.npz", {"masks": "mask"}),
        ("images", {"masks": str(tmp_path / "masks")}),
    ]:
        assert column(here(planned(tmp_path / data, truth)), "iou") == expected, truth


def test_a_masks_content_is_in_the_stages_id_alone(tmp_path):
    saved_with_truth(tmp_path)
    truth = {"masks": str(tmp_path / "masks")}
    recursion, stage = planned(tmp_path / "images", truth)
    Image.fromarray(np.eye(28, dtype=bool)).save(tmp_path / "masks/0/0.png")
    same_recursion, other_stage = planned(tmp_path / "images", truth)
    assert recursion.id == same_recursion.id == planned(tmp_path / "images", None)[0].id
    assert stage.id != other_stage.id


def test_files_that_could_be_read_two_ways_are_refused(tmp_path):
    saved_with_truth(tmp_path)
    truth = {"masks": str(tmp_path / "masks")}
    with refused("no mask in"):
        planned(tmp_path / "images/0", truth)
    with refused("among the images"):
        planned(tmp_path / "images", {"masks": str(tmp_path / "images")})
    Image.new("RGB", (28, 28), "red").save(tmp_path / "masks/0/1.png")
    with refused("verdict.truth.masks: input 1 (0/1.bmp): its mask has colours"):
        planned(tmp_path / "images", truth)

    exif = Image.Exif()
    exif[0x0112] = 3
    (tmp_path / "images/0/0.bmp").unlink()
    Image.new("L", (28, 28), 99).save(tmp_path / "images/0/0.jpg", exif=exif)
    with refused("input 0 (0/0.jpg): the image has an EXIF rotation"):
        planned(tmp_path / "images", truth)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (box_masks(2) * 2, "input 0: its mask has values such as 0, 2"),
        (box_masks(2) * 254 + 1, "values such as 1, 255"),
        (box_masks(2) * 0.5, "values such as 0.0, 0.5"),
        (box_masks(2)[:, :14, :14], "the shape (14, 14)"),
        (box_masks(3), "2 inputs and 3 truths"),
        (box_masks(2) * 0, "marks nothing"),
        ({"boxes": [0, 0, 4, 4]}, "boxes need a `format`"),
        ({"boxes": [0, 0, 4], "format": "xyxy"}, "four numbers"),
        ({"boxes": [9, 9, 4, 4], "format": "xyxy"}, "has no area"),
        ({"boxes": [20, 20, 26, 26], "format": "xywh"}, "reaches past"),
        ({"boxes": [0.1, 0.1, 0.9, 0.9], "format": "xyxy"}, "shares of the image"),
        ({"boxes": [[0, 0, 4, 4], [1, 1, 5, 5]], "format": "xyxy"}, "as many boxes as there are images"),
        ({"masks": "a", "words": "b"}, "exactly one"),
        ({"masks": "a", "format": "xyxy"}, "`format` is for boxes"),
        ({"masks": "a"}, "no column `a`"),
        ({"words": ["a"]}, "for images, give `masks` or `boxes`"),
    ],
)
def test_a_doubtful_truth_of_images_is_refused(truth, message):
    with refused(message):
        fpray.trace(demo_net(), images(2), "lrp", truth=truth, **BARE)


@pytest.fixture(scope="module")
def text_model():
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dull", "##ish", "film", "art", "party", ","]
    tokenizer = Tokenizer(models.WordPiece({token: number for number, token in enumerate(vocabulary)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    config = BertConfig(vocab_size=11, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, mask_token="[MASK]")
    return BertForSequenceClassification(config).eval(), wrapped


def test_words_match_whole_and_in_any_case(text_model, keep_all):
    texts = ["ART, a dullish party art", "a dullish  film", "a party"]

    def precisions(truth):
        return column(fpray.trace(text_model, texts, keep_all, truth=truth, **BARE), "precision")

    assert precisions([["Art"], ["dullish film"], []]) == [2 / 6, 2 / 3, None]
    assert precisions({"words": ["art", "film"]}) == [2 / 6, 1 / 3, None]
    with refused("truth: input 2: `art` is not a word of its text."):
        precisions([["art"], ["film"], ["art"]])
    with refused("give a list for each input"):
        precisions(["art", "film", "party"])


def test_a_tables_column_of_truths_is_no_feature(keep_all, tmp_path):
    frame = pd.DataFrame({"age": [1.0, 2.0, 9.0, 7.0], "pay": [3.0, 1.0, 5.0, 8.0], "kids": [0.0, 4.0, 1.0, 2.0]})
    causes = [["age"], ["AGE", "kids"], None, []]
    expected = [1 / 3, 2 / 3, None, None]
    tree = DecisionTreeClassifier().fit(frame, [0, 0, 1, 1])
    assert column(fpray.trace(tree, frame, keep_all, truth=causes, **BARE), "precision") == expected
    assert column(fpray.trace(tree, frame, keep_all, truth={"columns": ["pay"]}, **BARE), "iou") == [1 / 3] * 4
    with refused("the model has no column `agee`. Did you mean `age`?"):
        fpray.trace(tree, frame, keep_all, truth={"columns": ["agee"]}, **BARE)
    with refused("is written as a list"):
        fpray.trace(tree, frame, keep_all, truth={"columns": "age"}, **BARE)

    on_a_row = {"name": keep_all, "baseline": dict.fromkeys(frame.columns, -1)}  # Four rows are no background.
    with_arrays = frame.assign(causes=[None if names is None else np.array(names) for names in causes])
    traced = fpray.trace(torch.nn.Linear(3, 2), with_arrays, on_a_row, truth={"columns": "causes"}, **BARE)
    assert column(traced, "precision") == expected

    frame.assign(Causes=["age", '["AGE", "kids"]', "", "[]"]).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "net.py").write_text("import torch\n\ndef build():\n    return torch.nn.Linear(3, 2)\n")
    changes = {"model": {"source": f"{tmp_path}/net.py:build"}, "explainer": on_a_row}
    assert column(here(planned(tmp_path / "rows.csv", {"columns": "causes"}, **changes)), "precision") == expected


def test_a_half_finished_stage_shows_no_means(tmp_path):
    saved_with_truth(tmp_path)
    manifest, tables = trace_here(planned(tmp_path / "data.npz", {"masks": "mask"}), "cpu")
    tables["truth_scores"] = tables["truth_scores"].slice(0, 2)
    assert records(Results(OpenedRun.in_memory(manifest, tables)), "truth") == []


@pytest.mark.slow
def test_a_finished_run_gets_its_truth_which_verify_replays_and_the_report_shows(ray_cluster, tmp_path):
    saved_with_truth(tmp_path)
    plain = job(data=tmp_path / "images", verdict={"sample": 0})
    with_truth = {"verdict.truth.masks": str(tmp_path / "masks")}
    before = fpray.run(plain, tmp_path / "run", quiet=True)
    after = fpray.run(plain, tmp_path / "run", set=with_truth, quiet=True)
    assert after.manifest.commits[:-1] == before.manifest.commits
    assert [(row["scored"], row["without_truth"]) for row in records(after, "truth")] == [(2, 1)]
    assert "against the truth" in after.html() and "against the truth" not in before.html()
    verified = fpray.verify(tmp_path / "run", quiet=True)
    assert verified.passed and not verified.unreplayed

    (part,) = (tmp_path / "run" / "truth_scores").glob("*.parquet")
    stored = pq.read_table(part)
    Image.fromarray(np.eye(28, dtype=bool)).save(tmp_path / "masks/0/0.png")
    with refused("the truth changed"):
        fpray.run(plain, tmp_path / "run", set=with_truth, quiet=True)
    replaced = fpray.run(plain, tmp_path / "run", set=with_truth, overwrite=True, quiet=True)
    assert replaced.manifest.commits[:-1] == before.manifest.commits
    assert len(column(replaced, "iou")) == 3 and column(replaced, "iou") != stored["iou"].to_pylist()
