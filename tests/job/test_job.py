"""Job files: what they expand to, what they are refused for, and what an experiment's id depends on."""

import json
import shutil

import numpy as np
import pytest
from support import IMAGES, MODEL, ROOT, command, job, pixels, saved

import fpray
from fpray.job.file import load


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("explainer.kep=mass", "explainer.kep: unknown key. Did you mean `keep`?"),
        ("data.limt=3", "data.limt: unknown key. Did you mean `limit`?"),
        ("swep={}", "swep: unknown key. Did you mean `sweep`?"),
        ("model.normalize={mean: 0, sdt: 1}", "model.normalize.sdt: unknown key. Did you mean `std`?"),
        ("explainer.name=lme", "explainer.name: there is no `lme`. Did you mean `lime`?"),
        ("explainer.name=null", "explainer.name: this key is required. Choose from:"),
        ("explainer=3", "explainer: give keys and values, as in `explainer: {name: ...}`"),
        ("explainer.samples=5", "explainer.samples: lrp has no such setting; it belongs to lime and shap"),
        ("explainer.share=0.5", "`share` has an effect only with `keep: mass`"),
        ("explainer.keep=top", "explainer.keep: \"top\" should be 'positive', 'above-mean' or 'mass'"),
        ("explainer.baseline=grey", "'mask' or 'median' or a valid number or an object"),
        ("explainer.baseline=128", "from 0 (black) to 1 (white)"),
        ("explainer.epsilon=.nan", "explainer.epsilon: NaN should be"),
        ("data.limit=true", "data.limit: true should be a valid integer"),
        ("max_steps=0", "max_steps: 0 should be greater than or equal to 1"),
        ("model=null", "model: this key is required"),
        ("model.input_shape=[28, 28]", "model.input_shape: too few values"),
        ("model.source=nowhere", "model.source: there is nothing at"),
        ("data.source=minst", "Did you mean `mnist`?"),
        ("kind=feature", "Did you mean `features`?"),
        ("training.epochs=1", "this is a job for `fpray train`"),
        ("sweep.seed=3", "sweep.seed: give a list"),
        ("cases=[3]", "cases: give a list of overrides"),
        ("explainer.name.x=1", '`explainer.name` is "lrp", and has no `x`'),
    ],
)
def test_a_bad_job_gets_one_line_with_the_file_the_key_and_the_fix(tmp_path, assignment, message):
    path = saved(job(), tmp_path)
    result = command("run", path, "--out", tmp_path / "run", "--set", assignment)
    assert result.code == 2 and result.err.startswith(f"fpray: {path}: ") and result.err.count("\n") == 1
    assert message in result.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: found duplicate key"),
        ("data:\n\tsource: x\n", "line 2"),
        ("", "a mapping of keys"),
        ("a: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("a: &a [*a]", "nested at most"),
    ],
)
def test_bad_yaml(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(fpray.JobError, match=message):
        fpray.check(tmp_path / "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_as_windows_saves_it(tmp_path, encoding):
    text = f"kind: features\r\ndata:\r\n  source: {IMAGES}\r\nmodel: {{source: {MODEL}}}\r\n"
    text += "explainer: {name: lrp, epsilon: 1e-6}"
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    assert load(tmp_path / "job.yaml").points[0].explainer.epsilon == 1e-6


def test_cases_are_crossed_with_the_sweep_and_set_wins():
    cases = [{"name": "few", "explainer": {"name": "lime", "samples": 9}}, {"explainer.rule": "z+"}]
    swept = job(cases=cases, sweep={"seed": [1, 2], "max_steps": [5, 6]})
    points = load(swept, {"max_steps": 7, "explainer.keep": "mass", "cases.0.data.limit": 3}).points
    assert [(p.name, p.explainer.name, p.seed, p.data.limit) for p in points] == [
        ("few seed=1", "lime", 1, 3),
        ("few seed=2", "lime", 2, 3),
        ("rule=z+ seed=1", "lrp", 1, 20),
        ("rule=z+ seed=2", "lrp", 2, 20),
    ]
    assert {(p.max_steps, p.explainer.keep) for p in points} == {(7, "mass")} and points[0].explainer.samples == 9


def test_one_experiment_twice_is_refused():
    with pytest.raises(fpray.JobError, match="are the same experiment"):
        fpray.check(job(sweep={"explainer.features": [None, "pixels"]}))


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_jobs_are_valid(path, monkeypatch):
    # Some name a model that another job trains, or texts that come with it.
    monkeypatch.setattr("pathlib.Path.exists", lambda self: True)
    monkeypatch.setattr("pathlib.Path.is_file", lambda self: True)
    monkeypatch.setattr("pathlib.Path.is_dir", lambda self: True)
    assert load(path, training=None).points


NETS = """
import torch
import helper

SCALE = torch.load(__file__[:-7] + "scale.pt", weights_only=True)

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1)) * helper.GAIN * SCALE

def build():
    return Net(784, 10)
"""


@pytest.fixture
def project(tmp_path):
    import torch

    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "nets.py").write_text(NETS)
    (folder / "helper.py").write_text("GAIN = 1\n")
    torch.save(torch.ones(1), folder / "scale.pt")
    np.savez(folder / "data.npz", image=pixels(30)[0], label=pixels(30)[1])
    saved(job(data="data.npz", model={"source": "nets.py:build", "input_shape": [1, 28, 28]}), folder)
    return folder


def experiment_id(folder, **changes):
    return fpray.check(folder / "job.yaml", set=changes)[0]["experiment"]


def test_an_id_leaves_out_where_and_how(project, tmp_path):
    before = experiment_id(project)
    moved = shutil.move(project, tmp_path / "elsewhere")
    np.savez_compressed(moved / "other.npz", x=pixels(30)[0], y=pixels(30)[1])
    harmless = {"data.source": "other.npz", "name": "x", "max_errors": 1, "resources.cpus": 2}
    assert experiment_id(moved, **harmless, **{"explainer.features": "pixels"}) == before


def test_an_id_follows_settings_data_weights_and_code(project):
    import torch

    x, y = pixels(30)
    ids = [experiment_id(project), experiment_id(project, seed=1), experiment_id(project, **{"model.dtype": "float64"})]
    for change in (
        lambda: (project / "helper.py").write_text("GAIN = 2\n"),
        lambda: (project / "nets.py").write_text(NETS.replace("* SCALE", "/ SCALE")),
        lambda: torch.save(torch.ones(1) * 3, project / "scale.pt"),
        lambda: np.savez(project / "data.npz", image=x, label=y[::-1]),
        lambda: np.savez(project / "data.npz", image=x[::-1], label=y[::-1]),
    ):
        change()
        ids.append(experiment_id(project))
    assert len(set(ids)) == len(ids)


def test_an_id_follows_the_background_beyond_the_limit(project):
    x, y = pixels(30)
    before = experiment_id(project, **{"explainer.name": "shap"})
    x[29] = 0
    np.savez(project / "data.npz", image=x, label=y)
    assert experiment_id(project, **{"explainer.name": "shap"}) != before


def test_a_fault_in_the_users_code_is_reported_with_its_line(project):
    (project / "nets.py").write_text("def build():\n    return 1 / 0\n")
    with pytest.raises(fpray.JobError, match=r"nets\.py, line 2, raised ZeroDivisionError"):
        experiment_id(project)


def test_a_pickle_is_never_opened(project):
    with pytest.raises(fpray.JobError, match="never unpickles"):
        experiment_id(project, **{"model.source": "scale.pt"})


def test_a_path_given_with_set_may_start_at_the_working_directory(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command("check", "project/job.yaml", "--set", "data.source=project/data.npz", "--format", "json")
    assert json.loads(result.out)[0]["experiment"] == experiment_id(project)


@pytest.mark.parametrize(
    ("changes", "overrides", "names"),
    [
        ({"sweep": {"explainer.name": ["lime", "lrp"]}}, {"explainer": {"name": "random"}}, [None]),
        ({"sweep": {"explainer": [{"name": "lime"}, {"name": "lrp"}]}}, {"explainer.name": "lrp"}, ["lrp"]),
        ({"sweep": {"explainer": [{"name": "lime", "samples": 5}]}}, {"explainer.samples": 9}, ["lime samples=9"]),
        ({"cases": [{"name": "z", "explainer.rule": "z+"}]}, {"explainer.rule": "gamma"}, ["z rule=gamma"]),
    ],
)
def test_a_name_tells_what_ran(changes, overrides, names):
    assert [point.name for point in load(job(**changes), overrides).points] == names
