"""What is vLLM's alone: its checks of itself, whole jobs, and `--compare-backends`."""

import json
import subprocess
from importlib.util import find_spec

import pytest
import torch
from language import needs_vllm, poisoning, save_chat, save_sparsify, tiny, tokenizer
from support import DEMO, FPRAY, command, records, saved

import fpray
from fpray.families.rationales.compare import shortfall
from fpray.models.language import model as language
from fpray.models.language import vllm_engine
from fpray.models.language.settings import CausalModel
from fpray.models.language.vllm_patching import Tap, VllmPatcher

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def net():
    return tiny("qwen3", max_position_embeddings=256)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    save_chat(folder / "model", net())
    save_sparsify(folder / "sae" / "layers.1", gain=0.7, bias=0.2)
    yield folder
    vllm_engine.shut_down()


def job(home, kind, **changes):
    explainer = {
        "sae": {"source": str(home / "sae"), "hookpoint": "layers.1"},
        "rationales": {"answer_pattern": r"\w", "answer_tokens": 4, "explanation_tokens": 4},
    }[kind]
    model = {"source": str(home / "model"), "dtype": "float32", "backend": "vllm"}
    data = {"source": str(DEMO / "questions.csv"), "limit": 4}
    return {"kind": kind, "data": data, "model": model, "explainer": explainer, "max_steps": 3} | changes


def load(home, **options):
    return vllm_engine.load(language.pin(CausalModel(source="model"), home), "float32", DEVICE, 0.3, **options)


@pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")
@pytest.mark.parametrize(("kind", "flags"), [("sae", []), ("rationales", []), ("sae", ["--compare-backends"])])
def test_without_the_extra_the_message_says_what_to_install(home, tmp_path, kind, flags):
    result = command("check", saved(job(home, kind), tmp_path), *flags)
    assert result.code == 2 and "pip install 'fpray[vllm]'" in result.err


def test_what_vllm_cannot_do_is_refused(home):
    with pytest.raises(fpray.JobError, match=r"model\.backend: vLLM can patch only the output of a whole block"):
        fpray.check(job(home, "sae"), set={"explainer.module": "layers.1.mlp"})
    with pytest.raises(fpray.JobError, match=r"model\.backend: training runs on transformers"):
        fpray.check({"kind": "sae", "model": job(home, "sae")["model"], "training": {"hookpoint": "layers.1"}})
    with pytest.raises(fpray.JobError, match=r"model\.backend: vLLM loads a model from its files"):
        fpray.trace((net(), tokenizer()), ["Hi"], kind="rationales", set={"model.backend": "vllm"})


def test_replies_differ_by_the_margin_at_their_first_other_token():
    logits = torch.tensor([[9.0, 0, 0], [0, 5, 4.75], [0, 0, 99]])
    assert [shortfall([0, 1, 2], other, logits) for other in ([0, 1, 2], [0, 2, 0], [0, 1])] == [0, 0.25, torch.inf]


@needs_vllm
def test_the_prefix_cache_would_be_poisoned_and_so_is_refused(home, monkeypatch):
    lm = load(home, enable_prefix_caching=True)
    with pytest.raises(fpray.RunError, match="prefix cache is on"):
        VllmPatcher(lm, "layers.1")
    monkeypatch.setattr(VllmPatcher, "_check", lambda self: None)
    assert poisoning(lm, net(), "layers.1") > 0.01


@needs_vllm
def test_a_hook_that_is_skipped_repeated_wrong_or_ignored_is_refused(home, monkeypatch):
    lm, hook = load(home), Tap.hook
    faults = {
        "did not fire for every prompt": lambda tap, *call: None,
        "exactly once": lambda tap, *call: hook(tap, *call) or hook(tap, *call),
        "with itself moved": lambda tap, block, inputs, output: hook(
            tap, block, inputs, (output[0], output[1].clone())
        ),
        "changed nothing": lambda tap, block, inputs, output: hook(tap, block, inputs, output[0] + output[1]),
    }
    VllmPatcher(lm, "layers.1")
    for cause, fault in faults.items():
        monkeypatch.setattr(Tap, "hook", fault)
        with pytest.raises(fpray.RunError, match=cause):
            VllmPatcher(lm, "layers.1")


@needs_vllm
@pytest.mark.parametrize("kind", ["sae", "rationales"])
def test_the_comparison_agrees_and_sees_other_weights(home, tmp_path, monkeypatch, kind):
    line = ["check", saved(job(home, kind), tmp_path), "--compare-backends", "--format", "json"]
    result = command(*line)
    assert result.code == 0 and {(row["agree"], row["prompts"]) for row in json.loads(result.out)} == {(True, 4)}

    def spoiled(*arguments, load=vllm_engine.load, **options):
        lm = load(*arguments, **options)
        lm.engine.apply_model(lambda model: model.model.layers[0].mlp.down_proj.weight.data.neg_())
        return lm

    monkeypatch.setattr(vllm_engine, "load", spoiled)
    result = command(*line)
    assert result.code == 1 and not any(row["agree"] for row in json.loads(result.out))


@needs_vllm
@pytest.mark.parametrize(("kind", "columns"), [("sae", "latents, top_tokens"), ("rationales", "text, reply")])
def test_a_job_on_the_pool_gives_the_same_steps_on_both(home, tmp_path, kind, columns):
    vllm_engine.shut_down()
    swept = job(home, kind, sweep={"model.backend": ["transformers", "vllm"]}, max_errors=0.5)
    line = [*FPRAY, "run", saved(swept, tmp_path), "--out", tmp_path / "run", "--workers", "1"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    query = f"SELECT input_id, step, holds, {columns} FROM steps JOIN experiments USING (experiment) WHERE position ="
    plain, fast = (records(fpray.open(tmp_path / "run"), f"{query} {i} ORDER BY input_id, step") for i in (0, 1))
    assert fast == plain and len(plain) > 8
