"""What many tests share: the demo's data and model, and the command in a process of its own."""

import io
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import fpray.demo
from fpray.cli import main
from fpray.families import family
from fpray.families.features.explainers.base import Query
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.job.validate import validate
from fpray.models.classifiers.architectures import small_cnn

ROOT = Path(__file__).parents[1]
DEMO = Path(fpray.demo.__file__).parent
IMAGES, MODEL = DEMO / "fashion-mnist-1000.parquet", DEMO / "small-cnn"
FPRAY = [sys.executable, "-m", "fpray"]


@cache
def _fashion():
    table = pq.read_table(IMAGES).to_pydict()
    return np.stack([Image.open(io.BytesIO(png)) for png in table["image"]]), np.array(table["label"])


def pixels(n):
    """The first images as uint8, and their labels."""
    return _fashion()[0][:n].copy(), _fashion()[1][:n].copy()


def images(n):
    return torch.from_numpy(pixels(n)[0] / 255).float()[:, None]


def demo_net():
    net = small_cnn((1, 28, 28), 10)
    net.load_state_dict(load_file(MODEL / "model.safetensors"))
    return net.eval()


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, form, **options)
    return buffer.getvalue()


def job(limit=20, data=IMAGES, **changes):
    """A features job on the demo's files."""
    return {
        "kind": "features",
        "data": {"source": str(data), "limit": limit},
        "model": {"source": str(MODEL)},
        "explainer": {"name": "lrp"},
        "controls": [],
    } | changes


def set_up(job):
    """The plan of a job's first experiment, and its tracer on the CPU."""
    plan = plan_run(load(job))[0].plan
    return plan, _tracer_of(plan)


def _tracer_of(plan):
    return plan.program.start(plan.program.load("cpu"))


def saved(job, folder):
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def records(results, query):
    return results.sql(query).to_arrow_table().to_pylist()


def words_of_our_sql():
    """Those of the package's .sql files, and the names that its Python gives with AS."""
    sql = "\n".join(re.sub("--.*", "", path.read_text()) for path in (ROOT / "fpray").rglob("*.sql"))
    python = "\n".join(path.read_text() for path in (ROOT / "fpray").rglob("*.py"))
    words = {*re.findall(r"\b[a-z_][a-z_0-9]*\b", sql), *re.findall(r" AS ([a-z_]+)", python)}
    return sorted(words - {"label"})


def assert_same_tables(found, expected):
    """Discrete columns exactly, and floats up to rounding."""
    for query in ("FROM traces ORDER BY experiment, input_id", "FROM steps ORDER BY experiment, input_id, step"):
        left, right = found.sql(query).to_arrow_table(), expected.sql(query).to_arrow_table()
        assert left.schema == right.schema and len(left) == len(right) > 0
        for field in left.schema:
            if field.type == "double":
                np.testing.assert_allclose(left[field.name], right[field.name], rtol=1e-4, atol=1e-6)
            elif field.type == pa.list_(pa.float64()):
                assert pc.list_value_length(left[field.name]).equals(pc.list_value_length(right[field.name]))
                np.testing.assert_allclose(*(pc.list_flatten(one[field.name]) for one in (left, right)), 1e-4, 1e-4)
            else:
                assert left[field.name].equals(right[field.name]), field.name


def command(*arguments):
    """`fpray ...` in this process."""
    out, err = io.StringIO(), io.StringIO()
    argv = ["fpray", *map(str, arguments)]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as end:
        try:
            main()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return SimpleNamespace(code=end.value.code, out=out.getvalue(), err=err.getvalue())


def spawn(*arguments, **options):
    """`fpray ...` as the leader of a new process group, as a shell would start it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*FPRAY, *map(str, arguments)], start_new_session=True, **pipes, **options)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def linear(weights, bias=(0.0, -100.0)):
    """Class 0's logit is `weights` times the pixels; class 1's is constant."""
    layer = nn.Linear(len(weights), 2)
    layer.weight.data, layer.bias.data = torch.tensor([weights, [0.0] * len(weights)]), torch.tensor(bias)
    return nn.Sequential(nn.Flatten(), layer)


def first_system(model, inputs, explainer, rows, **settings):
    """The experiment's recursion on some inputs, before its first step."""
    raw = {"kind": "features", "data": {"source": "-"}, "model": {"source": "-", **settings}, "explainer": explainer}
    plan = family("features").plan_objects(validate(raw, training=False), model, inputs, None)
    (system,) = _tracer_of(plan).batches(plan.source.read(rows)).systems
    return system


def scores(net, x, explainer, thin=True, **model):
    """The scores of a state in mid-recursion, for a class that is not always the predicted one."""
    system = first_system(net, x, explainer, range(len(x)), **model)
    live = system.cut.live()
    masks = live & (torch.rand(live.shape, generator=torch.Generator().manual_seed(0)) < 0.8 + (not thin))
    return system.explainer.scores(Query(system.cut, masks, torch.arange(len(x)) % 3, range(7, 7 + len(x))))


def assert_close(found, expected, tolerance=1e-4):
    assert expected.abs().amax(1).min() > 0
    assert ((found - expected).abs().amax(1) <= tolerance * expected.abs().amax(1)).all()
