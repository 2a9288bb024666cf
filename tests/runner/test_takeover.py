"""`--overwrite` deletes nothing until the new work has begun to succeed."""

import json
import os
import shutil

import pytest
from folders import contents
from support import IMAGES, job

import fpray

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]
OLD = job(3, verdict={"sample": 2, "donors": 2})
MOODY = """
import os, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        if os.getpid() != {driver}:
            {fault}
        return super().forward(x.flatten(1))

def build():
    return Net(784, 10)
"""


@pytest.fixture(scope="module")
def original(ray_cluster, tmp_path_factory):
    folder = fpray.run(OLD, tmp_path_factory.mktemp("run")).folder.root
    (folder / "report.html").write_text("the old results")
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def failing_on_workers(folder, fault):
    (folder / "nets.py").write_text(MOODY.format(driver=os.getpid(), fault=fault))
    return {"source": f"{folder}/nets.py:build", "input_shape": [1, 28, 28]}


@pytest.mark.parametrize(
    ("fault", "limit", "cause"),
    [
        ("raise ValueError('no luck')", 8, "Each of the first 4 inputs failed: ValueError: no luck"),
        ("raise ValueError('no luck')", 1, "keeps the results that it had. The first error: ValueError: no luck"),
        ("x = x * torch.nan", 3, "keeps the results that it had. The first error: .* not finite"),
        ("x = x * torch.nan", 300, "keeps the results that it had"),
    ],
)
def test_a_job_whose_workers_all_fail_leaves_the_folder_as_it_was(copy, original, tmp_path, fault, limit, cause):
    with pytest.raises(fpray.RunError, match=cause):
        fpray.run(job(limit, model=failing_on_workers(tmp_path, fault), max_errors=1), copy, overwrite=True)
    assert contents(copy) == contents(original)


def test_the_success_of_work_that_the_folder_had_begun_does_not_count(copy, original, tmp_path):
    fpray.run(OLD | {"sweep": {"seed": [0, 1]}}, copy)
    before = contents(copy)
    cases = [{"data.limit": 4}, {"model": failing_on_workers(tmp_path, "x = x * torch.nan")}]
    with pytest.raises(fpray.RunError, match="keeps the results that it had"):
        fpray.run(OLD | {"cases": cases}, copy, overwrite=True)
    assert contents(copy) == before


@pytest.mark.parametrize("change", [{"seed": 1}, {"data.limit": 5}, {"data.limit": 2}], ids=str)
def test_an_interrupt_during_start_up_leaves_the_folder_as_it_was(copy, original, monkeypatch, change):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fpray.runner.run.connected", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fpray.run(OLD, copy, set=change, overwrite=True)
    assert contents(copy) == contents(original)


def test_the_report_goes_with_its_results_and_not_before(copy, original):
    fpray.run(OLD, copy, overwrite=True, retry_errors=True)
    assert (copy / "report.html").exists()
    fpray.run(OLD, copy, set={"verdict": None, "verdict.sample": 0}, overwrite=True)
    assert not (copy / "report.html").exists() and not list(copy.glob("lifts/*"))


def test_a_model_gives_way_only_to_one_that_has_been_trained(tmp_path):
    training = {
        "data": {"source": str(IMAGES), "limit": 30},
        "model": {"source": "small-cnn"},
        "training": {"epochs": 1},
    }
    folder = tmp_path / "model"
    (card,) = fpray.train(training, folder).values()
    for name in ("model/of-the-old-model", "outside"):
        (tmp_path / name).write_text("something")
    listed = [*card["files"], "of-the-old-model", "../outside"]
    (folder / "model.json").write_text(json.dumps(card | {"files": listed}))

    before = contents(folder)
    with pytest.raises(fpray.RunError, match="The loss is"):
        fpray.train(training, folder, set={"training": {"epochs": 3, "learning_rate": 1e30}}, overwrite=True)
    assert contents(folder) == before

    fpray.train(training, folder, set={"seed": 1}, overwrite=True)
    assert {path.name for path in contents(folder)} == {"model.json", *card["files"]} and (
        tmp_path / "outside"
    ).exists()
