"""What is vLLM's alone: its private parts, its checks of itself, whole jobs, and `--compare-backends`."""

import json
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from language import hooked_pass, needs_vllm, poisoning, save_chat, save_sparsify, tiny, tokenizer
from support import DEMO, FPRAY, command, records, saved

import fpray
from fpray.families.rationales.compare import shortfall
from fpray.models.language import loading, vllm_engine, vllm_internals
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
    return vllm_engine.load(loading.pin(CausalModel(source="model"), home), "float32", DEVICE, 0.3, **options)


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


@contextmanager
def relying_on(part):
    try:
        yield
    except Exception as error:
        pytest.fail(f"vLLM has changed {part}. Mend fpray/models/language/vllm_internals.py. {error!r}")


@needs_vllm
def test_vllms_private_parts_are_where_fpray_looks_for_them(home):
    lm = load(home, max_num_batched_tokens=16, max_num_seqs=4)
    with relying_on("where an `LLM` keeps its configuration"):
        assert vllm_internals.most_tokens(lm.engine) == 256
        assert vllm_internals.prefix_cache_is_on(lm.engine) is False
    with relying_on("`worker.model_runner` or its `get_model`"):
        runner = vllm_internals.ModelRunner(lm.engine)
        block = runner.model.model.layers[1]

    passes, logits, streams = [], [], []
    watcher = SimpleNamespace(before_pass=passes.append, after_pass=lambda rows: logits.append(rows.clone()))

    def keep_stream(block, inputs, output):
        streams.append(sum(vllm_internals.pieces_of_stream(output)))

    tokens = list(range(20))
    reference = net()
    expected_log_p, expected_stream = hooked_pass(reference, reference.model.layers[1], tokens, slice(None))
    with relying_on("its runner's `add_requests` or `prepare_inputs`, or their batches"):
        with runner.watched_by(watcher), block.register_forward_hook(keep_stream):
            lm.submit([tokens], [{"max_tokens": 1, **vllm_internals.numbered(7)}])
        assert passes == [[(7, range(16), 0)], [(7, range(16, 20), 0)]]
    with relying_on("its models' `compute_logits`"):
        torch.testing.assert_close(logits[-1][0].log_softmax(0).cpu(), expected_log_p, rtol=0, atol=1e-3)
    with relying_on("what a block returns"):
        torch.testing.assert_close(torch.cat(streams).cpu(), expected_stream, rtol=1e-3, atol=1e-3)
    with relying_on("`llm_engine.engine_core.shutdown`"):
        vllm_engine.shut_down()


@needs_vllm
def test_the_prefix_cache_would_be_poisoned_and_so_is_refused(home, monkeypatch):
    lm = load(home, enable_prefix_caching=True)
    with pytest.raises(fpray.RunError, match="prefix cache is on"):
        VllmPatcher(lm, "layers.1")
    monkeypatch.setattr(VllmPatcher, "_check", lambda self: None)
    assert poisoning(lm, net(), "layers.1") > 0.01


@needs_vllm
def test_a_hook_that_is_skipped_repeated_wrong_or_ignored_is_refused(home, monkeypatch):
    lm = load(home)
    hook = Tap.hook

    def twice(tap, *call):
        hook(tap, *call)
        hook(tap, *call)

    def leaving_the_residual(tap, block, inputs, output):
        delta, residual = output
        hook(tap, block, inputs, (delta, residual.clone()))

    def on_a_copy(tap, block, inputs, output):
        delta, residual = output
        hook(tap, block, inputs, delta + residual)

    faults = {
        "did not fire for every prompt": lambda tap, *call: None,
        "exactly once": twice,
        "with itself moved": leaving_the_residual,
        "changed nothing": on_a_copy,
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
