"""A model whose class for each input is known, its data in every form, and a user who follows advice."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from ruamel.yaml import YAML
from support import encoded

from fpray.job.experiment import plan_run
from fpray.job.file import load

NETS = """
import torch

def brightest(n):
    layer = torch.nn.Linear(n, n, bias=False)
    layer.weight.data = torch.eye(n)
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
"""
FORMS = ["csv", "table.parquet", "images.parquet", "npz", "folders"]


def brightest(n_classes):
    """Its class is the place of an input's largest value."""
    layer = torch.nn.Linear(n_classes, n_classes, bias=False)
    layer.weight.data = torch.eye(n_classes)
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


def rows_of(predictions, n_classes):
    return np.eye(n_classes, dtype=np.uint8)[list(predictions)] * 200 + 20


def images_of(predictions, n_classes):
    return rows_of(predictions, n_classes)[:, None, None] / np.float32(255)


def zeros(n_classes):
    """A baseline for a table, which needs no other rows."""
    return {f"x{number}": 0 for number in range(n_classes)}


def labelled_job(folder, form, predictions, labels, n_classes, **data):
    """A job on rows with these labels, for which the model gives these classes. Folders come in sorted order."""
    rows = rows_of(predictions, n_classes)
    path = folder / f"data.{form}"
    table = pd.DataFrame(rows).add_prefix("x").assign(label=labels)
    if form == "csv":
        table.to_csv(path, index=False)
    elif form == "table.parquet":
        table.to_parquet(path)
    elif form == "images.parquet":
        pq.write_table(pa.table({"image": [encoded(row[None]) for row in rows], "label": labels}), path)
    elif form == "npz":
        np.savez(path, image=rows[:, None], label=labels)
    else:
        for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            (path / str(label) / f"{number:04}.png").write_bytes(encoded(row[None]))

    (folder / "nets.py").write_text(f"{NETS}\ndef build():\n    return brightest({n_classes})\n")
    model = {"source": f"{folder}/nets.py:build"}
    if form not in ("csv", "table.parquet"):
        model["input_shape"] = [1, 1, n_classes]
    return {
        "kind": "features",
        "data": {"source": str(path), **data},
        "model": model,
        "explainer": {"name": "random", "baseline": "zero" if "input_shape" in model else zeros(n_classes)},
        "controls": [],
    }


def planned(job, overrides=None):
    return plan_run(load(job, overrides))[0]


def labels_and_predictions(plan):
    rows = plan.source.read(range(plan.n_inputs))
    medium = plan.program.load("cpu").medium
    return [row.columns["label"] for row in rows], [int(medium.decode(row.input).argmax()) for row in rows]


def advised(refusal):
    """Each setting that a message offers, as overrides."""
    offers = re.findall(r"`((?:model\.classes|data\.labels): [^`]+)`", str(refusal.value))
    return [YAML(typ="safe").load(offer) for offer in offers]
