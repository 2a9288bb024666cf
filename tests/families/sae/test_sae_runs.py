"""SAE jobs from files, on a real pool of actors."""

import json
import os
import shutil
import subprocess

import numpy as np
import psutil
import pytest
import ray
import torch
from hub import serving
from language import PROMPTS, loaded, save_sparsify, tiny, tokenizer
from support import DEMO, FPRAY, command, records, saved, wait_for

import fpray
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import open_prompts


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sae")
    tiny().save_pretrained(folder / "model")
    tokenizer().save_pretrained(folder / "model")
    save_sparsify(folder / "sae" / "layers.0", gain=1.3)
    save_sparsify(folder / "sae" / "layers.1", gain=0.7, bias=0.2)
    return folder


def job(home, **changes):
    explainer = {"source": str(home / "sae"), "hookpoint": "layers.1"}
    data = {"source": str(DEMO / "questions.csv")}
    return {"kind": "sae", "data": data, "model": {"source": str(home / "model")}, "explainer": explainer} | changes


SPYING = """
import os, pathlib, signal

class Spy:
    def encode(self, z):
        folder = pathlib.Path({folder!r})
        (folder / f"seen-{{os.getpid()}}").touch()
        if len(z) == 44 and not (folder / "died").exists():  # The last shard.
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return z.relu() / 2

    def decode(self, code):
        return code
"""


@pytest.mark.slow
def test_the_pool_grows_replaces_a_dead_actor_and_is_released(ray_cluster, home, tmp_path):
    (tmp_path / "spy.py").write_text(SPYING.format(folder=str(tmp_path)))
    explainer = {"source": f"{tmp_path}/spy.py:Spy", "min_explained_variance": "any"}
    swept = job(home, explainer=explainer, sweep={"explainer.hookpoint": ["layers.0", "layers.1", "layers.1.mlp"]})
    run = fpray.run(swept, tmp_path / "run", set={"evaluation.texts": 0})
    # Two actors served three experiments, and perhaps a third took the place of the dead one.
    actors = [int(path.name[5:]) for path in tmp_path.glob("seen-*")]
    assert (tmp_path / "died").exists() and 2 <= len(actors) <= 3
    assert wait_for(lambda: ray.available_resources().get("CPU") == 2 and not any(map(psutil.pid_exists, actors)))
    assert [(row["done"], row["errors"]) for row in run.status()] == [(300, 0)] * 3
    halved = "SELECT bool_and(abs(a.norm - 2 * b.norm) < 1e-4 * a.norm), count(DISTINCT (experiment, input_id))"
    following = "FROM steps a JOIN steps b USING (experiment, input_id) WHERE a.step = 1 AND b.step = 2"
    assert run.sql(f"{halved} {following}").fetchall() == [(True, 900)]


def test_the_batch_size_changes_no_outcome(home, monkeypatch):
    def steps():
        explainer = {"source": home / "sae", "hookpoint": "layers.1"}
        traced = fpray.trace((tiny(), tokenizer()), PROMPTS * 3, explainer, kind="sae")
        query = "SELECT outcome, step, steps.prediction, latents FROM steps JOIN traces USING (input_id)"
        return traced.sql(f"{query} ORDER BY input_id, step").fetchall()

    together = steps()
    monkeypatch.setattr("fpray.families.sae.plan.SHARD_ON_CPU", 1)
    monkeypatch.setattr("fpray.models.language.model.FEWEST_TOKENS_PER_BATCH", 1)
    assert steps() == together and len(together) > 200


def test_empty_and_overlong_prompts_are_error_rows(home):
    explainer = {"source": home / "sae" / "layers.1"}
    traced = fpray.trace((tiny(), tokenizer()), ["a" * 128, " ", "a" * 129], explainer, kind="sae")
    errors = traced.traces["error"].to_pylist()
    assert errors == [None, "the prompt is empty", "the prompt has 129 tokens, and the model's context is 128"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"explainer.hookpoint": "layers.2"}, r"has no layers\.2/cfg\.json"),
        ({"explainer.source": "{tmp}/layers.0"}, "trained on `layers.0`"),
        ({"explainer.module": "layers.7"}, "no module `layers.7`"),
        ({"explainer.module": "layers.1.mlp.up_proj"}, "on activations of width 48"),
        ({"explainer.module": "layers"}, "not one vector for each token"),
        ({"explainer.source": "{tmp}/narrow"}, "takes width 16, and `layers.1` gives 32"),
        ({"explainer.source": "{tmp}/backwards"}, "seems to be for another layer"),
        ({"properties": ["same-token"]}, "there is no `same-token`. Choose from: answer-in-top-k"),
        ({"properties": [{"name": "kl-below"}]}, r"properties\.bound: this key is required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(home, tmp_path, change, cause):
    save_sparsify(tmp_path / "layers.0")
    save_sparsify(tmp_path / "narrow", width=16)
    save_sparsify(tmp_path / "backwards", gain=-1.0)
    with pytest.raises(fpray.JobError, match=cause):
        fpray.check(job(home), set=json.loads(json.dumps(change).replace("{tmp}", str(tmp_path))))


@pytest.mark.slow
def test_a_wrong_sae_at_the_end_of_a_sweep_is_refused_before_any_prompt_runs(ray_cluster, home, tmp_path):
    sources = [str(home / "sae"), str(save_sparsify(tmp_path / "backwards", gain=-1.0))]
    result = command("run", saved(job(home, sweep={"explainer.source": sources}), tmp_path), "--out", tmp_path / "run")
    assert result.code == 2 and "another layer" in result.err
    assert [row["done"] for row in fpray.open(tmp_path / "run").status()] == [0, 0]


@pytest.mark.slow
def test_training_gives_an_sae_that_sparsify_reads_and_a_job_runs(ray_cluster, home, tmp_path):
    os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
    import sparsify

    training = {"hookpoint": "layers.1", "k": 16, "tokens": 4000, "batch_size": 64}
    cases = [{"name": "written"}, {"name": "read", "data.source": DEMO / "questions.csv"}]
    cards = fpray.train(
        {"kind": "sae", "model": job(home)["model"], "resources": {"cpus": 1}, "training": training, "cases": cases},
        tmp_path,
    )
    assert all(card["measured"]["explained_variance"] > 0.7 for card in cards.values())
    folder, z = tmp_path / "written" / "layers.1", torch.randn(5, 32)
    found = loaded(folder)(z).reconstruction
    torch.testing.assert_close(found, sparsify.Sae.load_from_disk(folder)(z).sae_out)

    questions = open_prompts(Data(source="questions.csv"), DEMO).read(range(300))
    prompts, answers = [row.input for row in questions], [row.columns["answer"] for row in questions]
    run = fpray.trace((tiny(), tokenizer()), prompts, {"source": folder}, labels=answers, kind="sae", max_steps=3)
    rows = [row for row in records(run, "table2") if row["setting"] == "base"]
    assert [row["prompts"] for row in rows] == [300]
    steps = records(run, "SELECT answer, steps.token FROM traces JOIN steps USING (input_id) WHERE step = 0")
    assert sum(row["correct"] * 300 for row in rows) == pytest.approx(
        sum(s["answer"].lower() == s["token"].lower() for s in steps)
    )


@pytest.mark.slow
def test_the_hub_is_asked_only_for_the_hookpoint_and_the_token_goes_nowhere_else(home, tmp_path):
    token = "hf_" + "s3cret" * 5
    with serving(tmp_path / "hub") as server:
        shutil.copytree(home / "sae", server.folder("our/sae"), dirs_exist_ok=True)
        hub = {"HF_ENDPOINT": server.url, "HF_TOKEN": token, "HF_HOME": str(tmp_path / "hf")}
        line = [
            *FPRAY,
            "run",
            saved(job(home), tmp_path),
            "--out",
            tmp_path / "run",
            "--workers",
            "1",
            "--set",
            "data.limit=2",
        ]
        options = {"env": os.environ | hub | {"HF_HUB_OFFLINE": "0"}, "capture_output": True, "text": True}
        gated = subprocess.run([*line, "--set", "model.source=hf:our/gated"], **options)
        done = subprocess.run([*line, "--set", "explainer.source=hf:our/sae"], **options)
    assert gated.returncode == 2 and "hf auth login" in gated.stderr and done.returncode == 0, done.stderr
    assert sorted(server.fetched) == ["layers.1/cfg.json", "layers.1/sae.safetensors"]
    kept = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))
    assert server.main.encode() in kept and token.encode() not in kept and token not in gated.stderr + done.stderr


def test_values_from_numpy_and_pandas_are_plain_text_or_nothing(home):
    model, explainer = (tiny(), tokenizer()), {"source": home / "sae" / "layers.1"}
    traced = fpray.trace(model, ["2+2=", float("nan"), "\ud83d"], explainer, labels=np.array([4, 5, 66]), kind="sae")
    assert traced.sql("SELECT answer, answer_is_token, error IS NULL FROM traces").fetchall() == [
        ("4", True, True),
        ("5", None, False),
        ("66", None, False),
    ]
    with pytest.raises(fpray.JobError, match="must be text"):
        fpray.trace(model, ["2+2="], explainer, labels=[["4"]], kind="sae")
