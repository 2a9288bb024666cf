"""Every token of a corpus, against a plain hook on the text up to it."""

import copy

import pytest
import torch
from language import PROMPTS, WIDTH, Linear, chat_tokenizer, hooked_pass, save_sparsify, tiny, tokenizer
from support import command, records
from tokenizers import processors

import fpray
from fpray.models.language.model import LanguageModel

BOS = 95
W = 1.8 * torch.eye(WIDTH).roll(1, 0)


def traced(texts, net=None, its_tokenizer=None, sae=None, labels=None, settings=None, **explainer):
    explainer = {"hookpoint": "layers.1", "position": "all", "min_explained_variance": "any"} | explainer
    model = (net or tiny(), its_tokenizer or tokenizer(), sae or Linear(W))
    settings = {"max_steps": 3, "evaluation": {"texts": 0}} | (settings or {})
    return fpray.trace(model, texts, explainer, labels=labels, kind="sae", **settings)


def encoded(text):
    return tokenizer()(text)["input_ids"]


@pytest.mark.parametrize(
    ("model_type", "changes", "hookpoint"),
    [
        ("llama", {}, "layers.1"),
        ("gpt2", {}, "h.0.mlp"),
        ("gemma2", {"sliding_window": 8, "final_logit_softcapping": 2.0, "attention": "eager"}, "layers.0"),
        ("bloom", {"attention": "eager"}, "h.1"),
    ],
)
def test_all_positions_agree_with_a_plain_hook(monkeypatch, model_type, changes, hookpoint):
    monkeypatch.setattr("fpray.families.sae.plan.TOKENS_PER_SHARD", 1)  # A shard of 64 ends within the fourth text.
    net = tiny(model_type, **changes)
    module = net.base_model.get_submodule(hookpoint)
    results = traced(PROMPTS, net, hookpoint=hookpoint, prepend_bos=True)
    traces = records(results, "FROM traces ORDER BY input_id")
    assert [(row["text_row"], row["token_position"], row["input_token"]) for row in traces] == [
        (number, position, token)
        for number, text in enumerate(PROMPTS)
        for position, token in enumerate(["<s>", *text])
    ]
    assert all((row["outcome"] == "left_out") == (row["token_position"] == 0) for row in traces)

    steps = records(results, "FROM steps")
    assert len(steps) == 4 * len("".join(PROMPTS))
    for step in steps:
        trace = traces[step["input_id"]]
        tokens = [BOS, *encoded(PROMPTS[trace["text_row"]])]
        so_far, following = tokens[: trace["token_position"] + 1], tokens[trace["token_position"] + 1 :]
        _, z = hooked_pass(net, module, so_far)
        log_p, _ = hooked_pass(net, module, so_far, state=z @ W.matrix_power(step["step"]))
        assert step["top_probabilities"] == pytest.approx(log_p.exp().topk(5).values.tolist(), abs=1e-4)
        assert step["prediction"] == log_p.argmax()
        assert step["answer_rank"] == (1 + (log_p > log_p[following[0]]).sum() if following else None)


def test_a_text_goes_through_the_early_blocks_once():
    net, seen = tiny(), []
    net.model.layers[0].mlp.register_forward_hook(lambda _, inputs, output: seen.append(output.shape[:2].numel()))
    traced(["a"], net)
    for_setting_up = sum(seen)
    seen.clear()
    traced(["The capital of Austria is " * 4], net)
    assert sum(seen) - for_setting_up == 104 - 1


def with_a_sink():
    """The full stop's stream is a hundred times the others'."""
    net = tiny()
    net.model.embed_tokens.weight.data[encoded(".")] *= 1000
    return net


def test_sinks_are_left_out_and_counted():
    results = traced(["No. Not<s> so.", "", "Yes"], with_a_sink(), settings={"controls": []})
    left_out = results.sql("SELECT input_token FROM traces WHERE outcome = 'left_out' ORDER BY input_id").fetchall()
    assert [token for (token,) in left_out] == ["N", ".", "<s>", ".", "Y"]
    (summary,) = records(results, "summary")
    assert (summary["inputs"], summary["sinks"], summary["errors"], summary["steps"]) == (16, 5, 1, 3)
    assert "left out: 5 of the 16 tokens" in summary["conclusion"]
    assert sum(row["inputs"] for row in records(results, "first-violation")) == 10
    assert [(row["prompts"], row["errors"]) for row in records(results, "divergence")] == [(11, 1)]
    assert "left out: 5" in results.html()


def test_a_token_that_is_large_in_one_mlp_alone_is_no_sink():
    net = tiny()
    net.model.layers[2].mlp.register_forward_hook(lambda _, inputs, output: output * (1 + 99 * (output[..., :1] > 1.2)))
    results = traced(PROMPTS, net, hookpoint="layers.2.mlp")
    ((largest, usual, sinks),) = results.sql(
        "SELECT max(norm), median(norm), count_if(outcome = 'left_out') FROM traces"
    ).fetchall()
    assert largest > 30 * usual and sinks == len(PROMPTS)


def test_a_prompt_that_ends_on_a_sink_is_flagged():
    results = traced(["No.", "<s>", "No"], with_a_sink(), position=-1)
    assert results.sql("SELECT input_id FROM sinks").fetchall() == [(0,), (1,)]
    assert results.traces["n_steps"].to_pylist() == [3] * 3
    assert "attention sink, which SAEs are not meant for, in 2 of the 3" in records(results, "summary")[0]["conclusion"]


def test_sinks_do_not_fool_the_guard_against_a_wrong_layer():
    net = with_a_sink()
    direction = torch.nn.functional.normalize(net.model.embed_tokens.weight.data[encoded(".")])
    with pytest.raises(fpray.JobError, match="another layer"):
        traced(["Hi"], net, sae=Linear(direction.T @ direction), min_explained_variance=0.2)


def test_long_texts_are_cut_only_if_asked():
    text = "abcdefghij" * 13
    with pytest.raises(fpray.JobError, match=r"explainer\.window: the text of row 1 has 130 tokens"):
        traced(["Hi", text])

    net = tiny()
    traces = records(traced([text], net, window=50, prepend_bos=True), "FROM traces ORDER BY input_id")
    assert [(row["token_position"], row["input_token"], row["answer"]) for row in traces] == list(
        zip(range(131), ["<s>", *text], [*text, None], strict=True)
    )
    assert [row["outcome"] == "left_out" for row in traces] == [True] + [False] * 130
    _, z = hooked_pass(net, net.model.layers[1], [BOS, *encoded(text[49:52])])
    assert (traces[52]["prompt"].replace(" ", ""), traces[52]["norm"]) == ("<s>jab", pytest.approx(float(z.norm())))


def test_a_sample_of_each_texts_tokens_follows_the_seed_and_has_their_own_results():
    def drawn(texts, **keys):
        return traced(texts, **keys).sql("SELECT text_row, token_position, round(norm, 3) FROM traces").fetchall()

    sample = drawn(PROMPTS, tokens_per_text=3)
    assert [row for row, _, _ in sample] == [0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4]
    assert set(sample) <= set(drawn(PROMPTS)) and sample[:4] == drawn(PROMPTS[:2], tokens_per_text=3)
    assert sample != drawn(PROMPTS, tokens_per_text=3, settings={"seed": 1})


def test_a_chat_template_is_put_round_the_text():
    wordy = chat_tokenizer()
    wordy.chat_template = "Be brief" + wordy.chat_template
    results = traced(["Hi"], its_tokenizer=wordy, chat_template=True, settings={"evaluation": {}})
    # What comes before the message would be the same in every text.
    tokens = results.sql("SELECT token_position, input_token FROM traces").fetchall()
    assert tokens == [(9, "H"), (10, "i"), (11, "<s>"), (12, "]")]
    assert records(results, "reconstruction")[0]["tokens"] == 3
    last = traced(["Hi"], its_tokenizer=chat_tokenizer(), chat_template=True, position=-1)
    assert last.traces["norm"] == traced(["[Hi<s>]"], position=-1).traces["norm"]


def test_a_text_that_has_its_bos_gets_no_second():
    adding = copy.deepcopy(tokenizer())
    adding.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    for its_tokenizer, prepend_bos in [(adding, None), (adding, True), (tokenizer(), True)]:
        lm = LanguageModel(tiny(), its_tokenizer)
        assert lm.encode("<s>Hi", prepend_bos) == lm.encode("Hi", prepend_bos) == [BOS, *encoded("Hi")]
        assert lm.encode("<s>Hi", False) == [BOS, *encoded("Hi")]


def test_an_answer_of_several_tokens_is_ranked_by_its_first():
    results = traced(["The capital of Austria is"] * 3, labels=["Vienna", "V", "Paris"], position=-1)
    long, short, other = results.sql("SELECT answer_rank FROM steps WHERE step = 0 ORDER BY input_id").fetchall()
    assert long == short != other and results.traces["answer_is_token"].to_pylist() == [False, True, False]


@pytest.fixture
def job(tmp_path):
    tiny().save_pretrained(tmp_path / "model")
    tokenizer().save_pretrained(tmp_path / "model")
    save_sparsify(tmp_path / "layers.1", gain=1.5)
    (tmp_path / "texts.csv").write_text("prompt,answer,text_row\n" + "".join(f"{text},a,b\n" for text in PROMPTS))
    return {
        "kind": "sae",
        "data": {"source": str(tmp_path / "texts.csv")},
        "model": {"source": str(tmp_path / "model")},
        "explainer": {"source": str(tmp_path / "layers.1")},
    }


@pytest.mark.parametrize(("row", "changes_id"), [("<s>Hi,a", True), ("Hi,Vienna", True), ("Hi,a", False)])
def test_only_the_data_that_the_rules_on_bos_and_answers_concern_has_them_in_its_id(job, tmp_path, row, changes_id):
    from fpray.job.experiment import plan_run
    from fpray.job.file import load

    (tmp_path / "texts.csv").write_text(f"prompt,answer\n{row}\n")
    experiment, _ = plan_run(load(job, {"explainer.prepend_bos": True}))
    assert (experiment.plan.digests.keys() != {"data", "model", "SAE"}) == changes_id


@pytest.mark.slow
def test_a_corpus_runs_on_ray_extends_verifies_and_is_not_paired_with_prompts(ray_cluster, job, tmp_path):
    job["sweep"] = {"explainer.position": ["all", -1]}
    fpray.run(job, tmp_path / "run", set={"data.limit": 2}, quiet=True)
    run = fpray.run(job, tmp_path / "run", quiet=True)
    summary = records(run, "summary")
    assert [(row["inputs"], row["diverged"]) for row in summary] == [(len("".join(PROMPTS)), 1), (5, 1)]
    assert [row["explained_variance"] for row in summary] == pytest.approx([summary[1]["explained_variance"]] * 2)
    assert not records(run, "compare") and fpray.verify(tmp_path / "run", quiet=True).passed
    own_columns = "SELECT DISTINCT data_answer, data_text_row FROM traces WHERE input_token IS NOT NULL"
    assert run.sql(own_columns).fetchall() == [("a", "b")]
    assert "explained_variance" in command("sql", tmp_path / "run", "summary").out
