"""A hub that fails, and a cache that has half of a model."""

import pytest
from language import tiny, tokenizer

from fpray import JobError, RunError
from fpray.models.checkpoint import MODEL_FILES
from fpray.models.language import loading
from fpray.models.language.settings import CausalModel

MANY = 1000


@pytest.fixture(autouse=True)
def served(hub, monkeypatch):
    tiny().save_pretrained(hub.folder("owner/model"))
    tokenizer().save_pretrained(hub.folder("owner/model"))
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def pinned():
    return loading.pin(CausalModel(source="hf:owner/model"), None)


@pytest.mark.parametrize("failing", ["/resolve/", "/tree/", "model.safetensors"])
@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (429, RunError, r"limiting the rate of requests \(429\)"),
        (503, RunError, r"the hub is failing \(503\)"),
        (403, JobError, r"\(403\). A fine-grained token"),
    ],
)
def test_an_error_keeps_its_cause_wherever_it_comes(hub, monkeypatch, failing, status, error, cause):
    monkeypatch.setattr("fpray.models.hub_errors.PATIENCE_SECONDS", 0)
    hub.failing, hub.failures = failing, [status] * MANY
    with pytest.raises(error, match=cause) as raised:
        pinned().folder(MODEL_FILES)
    assert "Log in" not in str(raised.value)


@pytest.mark.parametrize("failing", ["/resolve/", "/tree/", "model.safetensors"])
def test_an_error_that_passes_is_waited_out(hub, failing):
    hub.failing, hub.failures = failing, [429, 503] * 15  # More than the hub's own client tries.
    folder = pinned().folder(MODEL_FILES)
    assert not hub.failures and (folder / "model.safetensors").is_file() and (folder / "tokenizer.json").is_file()


def test_a_cache_with_some_of_the_weights_is_not_taken_for_whole(hub):
    from huggingface_hub import hf_hub_download

    served = hub.folder("owner/sharded")
    tiny().save_pretrained(served, max_shard_size="50KB")
    *first, last = sorted(file.name for file in served.glob("model-*"))
    files = loading.pin(CausalModel(source="hf:owner/sharded"), None)
    for name in (*first, "model.safetensors.index.json"):
        hf_hub_download("owner/sharded", name)
    hub.failing, hub.failures = "/tree/", [503] * 30
    assert first and (files.folder(MODEL_FILES) / last).is_file()


def test_a_whole_cache_serves_while_the_hub_fails(hub, monkeypatch):
    monkeypatch.setattr("fpray.models.hub_errors.PATIENCE_SECONDS", 0)
    folder = pinned().folder(MODEL_FILES)
    hub.failures = [503] * MANY
    assert pinned().folder(MODEL_FILES) == folder


def test_a_failing_hub_is_not_taken_to_lack_a_file(hub, monkeypatch):
    monkeypatch.setattr("fpray.models.hub_errors.PATIENCE_SECONDS", 0)
    files = pinned()
    assert not files.has("missing.json")
    hub.failures = [503] * MANY
    with pytest.raises(RunError, match="503"):
        files.has("tokenizer.json")
