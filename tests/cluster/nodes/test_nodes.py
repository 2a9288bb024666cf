"""Jobs and faults on a cluster whose nodes share no disk."""

import json
import os
import shutil
import subprocess
import sys
import threading
from unittest.mock import patch

import numpy as np
import pyarrow.fs
import pyarrow.parquet
import pytest
import ray
import torch
from language import save_sparsify, tiny, tokenizer
from support import (
    DEMO,
    IMAGES,
    MODEL,
    ROOT,
    assert_same_tables,
    command,
    encoded,
    job,
    pixels,
    records,
    saved,
    wait_for,
)

import fpray
from fpray.core import uris
from fpray.store.remote import RemoteFolder
from fpray.store.writer import Writer

SLOW = job(64, explainer={"name": "integrated-gradients"})


@pytest.fixture(scope="module")
def clean(s3, nodes):
    return fpray.run(SLOW, nodes.private / "clean")


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("fpray.store.remote.LEASE_SECONDS", 3)
    monkeypatch.setattr("fpray.store.writer.Writer.due", True)
    monkeypatch.setattr("fpray.families.features.plan.ACTIVATIONS_PER_SHARD", 50_000_000)


def done(out):
    return fpray.open(out).status()[0]["done"]


def during(out, fault, job=SLOW):
    """Run a job, and bring a fault about just after its first commit, while workers hold further shards."""
    flush = Writer.flush
    faults = [fault]

    def flush_then_fail(writer):
        flush(writer)
        if faults and writer.manifest.commits:
            faults.pop()()

    with patch.object(Writer, "flush", flush_then_fail):
        run = fpray.run(job, out)
    assert not faults and len(run.manifest.commits) > 1
    return run


def submit(nodes, folder, *arguments):
    line = ["ray", "job", "submit", "--working-dir", ".", "--", "fpray", "run"]
    return subprocess.run(
        [*line, *arguments],
        cwd=folder,
        env=os.environ | {"RAY_API_SERVER_ADDRESS": "http://127.0.0.1:8265"},
        capture_output=True,
        text=True,
    )


def test_the_workers_really_cannot_see_the_drivers_files(nodes):
    (nodes.private / "mark").touch()
    assert not ray.get(ray.remote(lambda path: path.exists()).remote(nodes.private / "mark"))


def test_a_features_job_through_the_jobs_api(s3, nodes, clean, tmp_path):
    pyarrow.fs.copy_files(str(IMAGES), "s3://bucket/data/test.parquet")
    model = shutil.copytree(MODEL, nodes.private / "model")
    saved(SLOW | {"data": {"source": "s3://bucket/data", "limit": 64}, "model": {"source": str(model)}}, tmp_path)
    result = submit(nodes, tmp_path, "job.yaml", "--out", "s3://bucket/features")
    assert result.returncode == 0 and "integrated-gradients: 64 of 64" in result.stdout, result.stdout
    assert_same_tables(fpray.open("s3://bucket/features"), clean)
    assert "fixed_point" in command("show", "s3://bucket/features", 3).out

    both = json.loads(command("sql", clean.folder, "s3://bucket/features", "summary", "--format", "json").out)
    assert [row.pop("name").split(": ")[0] for row in both] == [str(clean.folder), "s3://bucket/features"]
    assert both[0] == pytest.approx(both[1]) and both[0]["inputs"] == 64

    refused = submit(nodes, tmp_path, "job.yaml", "--out", "runs/first")
    assert refused.returncode != 0 and "Ray would delete runs/first" in refused.stdout


def sae_job(nodes, prompts, limit):
    tiny().save_pretrained(nodes.private / "lm")
    tokenizer().save_pretrained(nodes.private / "lm")
    explainer = {"source": str(save_sparsify(nodes.private / "sae" / "layers.1", gain=1.3))}
    data, model = {"source": str(prompts), "limit": limit}, {"source": str(nodes.private / "lm")}
    return {"kind": "sae", "data": data, "model": model, "explainer": explainer, "resources": {"workers": 1}}


def test_an_sae_job_through_the_jobs_api_with_weights_that_only_the_driver_has(s3, nodes, tmp_path):
    shutil.copy(DEMO / "questions.csv", tmp_path)
    saved(sae_job(nodes, "questions.csv", 20), tmp_path)
    result = submit(nodes, tmp_path, "job.yaml", "--out", "s3://bucket/sae")
    assert result.returncode == 0, result.stdout
    (row,) = records(fpray.open("s3://bucket/sae"), "divergence")
    assert (row["prompts"], row["diverged"], row["spectral_radius"]) == (20, 1, pytest.approx(1.3))


def test_every_format_is_read_in_place(s3, tmp_path):
    x, y = pixels(3)
    np.savez(tmp_path / "a.npz", image=x, label=y)
    for i in range(3):
        (tmp_path / "images" / str(y[i])).mkdir(parents=True)
        (tmp_path / "images" / str(y[i]) / f"é {i}.png").write_bytes(encoded(x[i]))
    pyarrow.fs.copy_files(str(tmp_path), "s3://bucket/formats")
    for name in ("a.npz", "images", "*.npz"):
        (there,), (here,) = (fpray.check(job(data=at)) for at in (f"s3://bucket/formats/{name}", tmp_path / name))
        assert (there["experiment"], there["inputs"]) == (here["experiment"], here["inputs"])
    with pytest.raises(fpray.JobError, match="nothing at"):
        fpray.check(job(data="s3://bucket/none"))
    assert "secret" not in command("status", "s3://key:secret@bucket/run").err


def test_a_live_run_shows_its_rate_and_refuses_a_second_driver_and_outlasts_the_store(s3, nodes, clean):
    out = "s3://bucket/outage"

    def end_the_outage():
        wait_for(lambda: s3.cut > 20)
        s3.shut = False

    def fault():
        (row,) = fpray.open(out).status()
        s3.shut = True
        threading.Thread(target=end_the_outage).start()
        assert row["state"] == "running" and row["inputs_per_second"] > 0 and row["seconds_left"] is not None

    assert_same_tables(during(out, fault), clean)
    assert s3.cut > 20
    with RemoteFolder(out).locked(), pytest.raises(fpray.JobError, match="another fpray"):
        fpray.run(SLOW, out)


DYING = """
import json, os, sys, fpray, fpray.store.remote as remote, fpray.store.writer as writer
remote.LEASE_SECONDS = 3
writer.Writer.due = True
write = remote.RemoteFolder.write
parts = []

def dying(folder, name, content):
    write(folder, name, content)
    if name.startswith("traces/"):
        parts.append(name)
    if len(parts) == 2:
        os.kill(os.getpid(), 9)

import fpray.families.features.plan as plan
plan.ACTIVATIONS_PER_SHARD = 50_000_000
remote.RemoteFolder.write = dying
fpray.run(json.loads(sys.argv[1]), sys.argv[2], address=sys.argv[3])
"""


def test_a_driver_killed_in_mid_commit_blocks_only_until_its_lease_runs_out(s3, nodes, clean):
    out = "s3://bucket/killed"
    assert subprocess.run([sys.executable, "-c", DYING, json.dumps(SLOW), out, nodes.cluster.address]).returncode == -9
    folder = RemoteFolder(out)
    assert folder.read(".lease") and len(folder.sizes("traces")) == 2 and len(fpray.open(out).manifest.commits) == 1
    assert_same_tables(fpray.run(SLOW, out), clean)
    assert len(pyarrow.parquet.read_table(f"{out}/traces")) == 64

    lost = min(folder.sizes("steps"))
    folder.delete(lost)
    result = command("sql", out, "summary")
    assert result.code == 1 and f"{lost} is missing" in result.err


def test_a_remote_runs_report_is_written_beside_it(s3, tmp_path):
    folder = RemoteFolder("s3://bucket/reported")
    released = ROOT / "tests" / "released" / "0.2.0" / "runs" / "images"
    for path in (*released.rglob("*.parquet"), released / "run.json"):
        folder.write(path.relative_to(released).as_posix(), path.read_bytes())
    assert command("report", folder).out == "s3://bucket/reported/report.html\n"
    fpray.open(shutil.copytree(released, tmp_path / "run")).report()
    examples = (tmp_path / "run" / "report.html").read_bytes().count(b"<article")
    assert folder.read("report.html").count(b"<article") == examples > 0


def test_an_object_that_is_being_replaced_is_read_whole(s3):
    folder = RemoteFolder("s3://bucket/replaced")
    versions = [json.dumps([0] * n).encode() for n in range(150)]
    folder.write("file", versions[0])
    writer = threading.Thread(target=lambda: [folder.write("file", version) for version in versions])
    writer.start()
    seen = set()
    while writer.is_alive():
        seen.add(folder.read("file"))
    assert seen and seen <= set(versions)


def test_a_driver_that_lost_its_lease_writes_no_more(s3):
    sleeper = RemoteFolder("s3://bucket/lost")
    system, path = uris.resolve("s3://bucket/lost/.lease")
    with sleeper.locked(), pytest.raises(fpray.RunError, match="taken over"):
        with system.open_output_stream(path) as stream:
            stream.write(b'{"owner": "another"}')
        sleeper.write("run.json", b"{}")
    assert sleeper.read("run.json") is None and b"another" in sleeper.read(".lease")


def test_a_full_disk_stops_the_run_and_loses_nothing(nodes, clean, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=120k", "none", tmp_path], check=True)
    with pytest.raises(fpray.RunError, match="No space left"):
        fpray.run(SLOW, tmp_path)
    assert 0 < done(tmp_path) < 64
    subprocess.run(["mount", "-o", "remount,size=50m", tmp_path], check=True)
    assert_same_tables(fpray.run(SLOW, tmp_path), clean)


MOODY = """
import os, time, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        if os.path.exists({mood!r}):
            if (x[:, 0, 0, 0] == 1).any():
                time.sleep(1000)
            if (x[:, 0, 0, 1] == 1).any():
                os.abort()
        return super().forward(x.flatten(1))

def build():
    return Net(4, 3)
"""


def test_an_input_that_hangs_and_one_that_crashes_are_errors_until_retried(nodes, tmp_path, monkeypatch):
    x = np.full((4, 2, 2), 9, np.uint8)
    x[2, 0, 0] = x[3, 0, 1] = 255
    np.savez(nodes.private / "moody.npz", image=x)
    (nodes.private / "moody.py").write_text(MOODY.format(mood=str(tmp_path / "mood")))
    model = {"source": f"{nodes.private}/moody.py:build", "input_shape": [1, 2, 2]}
    moody = job(4, nodes.private / "moody.npz", model=model, explainer={"name": "random"}, max_errors=0.5)
    moody |= {"resources": {"timeout": 1}}
    monkeypatch.setattr("fpray.families.features.plan.ACTIVATIONS_PER_SHARD", 1)
    (tmp_path / "mood").touch()
    errors = fpray.run(moody, tmp_path / "run").sql("SELECT error FROM traces ORDER BY input_id").fetchall()
    assert errors == [(None,), (None,), ("the input hung its worker for 1 s",), ("the input crashed its worker",)]

    (tmp_path / "mood").unlink()
    assert fpray.run(moody, tmp_path / "run").status()[0]["errors"] == 2
    assert_same_tables(fpray.run(moody, tmp_path / "run", retry_errors=True), fpray.run(moody, tmp_path / "clean"))


def test_a_request_that_no_node_meets_is_named_and_given_up(nodes, tmp_path):
    result = command("run", saved(job(resources={"gpus": 1, "wait": 2}), tmp_path), "--out", tmp_path / "run")
    assert result.code == 1 and "Waiting for a node with 1 CPU and 1 GPU" in result.err
    assert "For 2 s the cluster has not had" in result.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_worker_that_cannot_use_its_gpu_stops_the_run(nodes, tmp_path):
    node = nodes.add(num_gpus=1)
    result = command("run", saved(job(), tmp_path), "--out", tmp_path / "run")
    nodes.cluster.remove_node(node)
    assert result.code == 1 and "was given a GPU, and can't use it" in result.err, result.err
    assert f"torch {torch.__version__}" in result.err and ("driver" in result.err or "for CPUs" in result.err)


def test_a_node_dies_in_mid_shard(nodes, clean, tmp_path):
    def fault():
        nodes.cluster.remove_node(nodes.workers.pop(), allow_graceful=False)

    assert_same_tables(during(tmp_path, fault), clean)
    # The run can end before the head has missed enough heartbeats.
    wait_for(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)


def test_a_pools_node_dies_and_no_prompt_takes_the_blame(nodes, tmp_path, monkeypatch):
    monkeypatch.setattr("fpray.families.sae.plan.SHARD_ON_CPU", 1)

    def fault():
        nodes.cluster.remove_node(nodes.workers.pop(), allow_graceful=False)
        nodes.workers.append(nodes.add())

    run = during(tmp_path, fault, sae_job(nodes, DEMO / "questions.csv", 5))
    assert run.sql("SELECT count(DISTINCT input_id), count(*), count(error) FROM traces").fetchall() == [(5, 5, 0)]
