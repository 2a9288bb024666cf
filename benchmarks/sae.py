"""The SAE's rows of `speed.py`."""

import copy
import operator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import torch
from speed import Comparison
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from fpray.families.sae.plan import SHARD_ON_CPU
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sources.files import find_in_files
from fpray.families.sae.tracer import SaeTracer
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import open_prompts
from fpray.job.validate import validate
from fpray.models.device import prepare
from fpray.models.language.model import LanguageModel
from fpray.models.linear import with_dense_layers

SMOL = "HuggingFaceTB/SmolLM2-135M"
LOOPED_PROMPTS = 3
"""The obvious program is so slow that it gets only these first few."""
QUESTIONS = open_prompts(Data(source=str(files("fpray.demo") / "questions.csv")), Path())


def tracer_for(net, sae, module):
    explainer = {"module": module, "min_explained_variance": "any"}
    point = {"kind": "sae", "data": {"source": "-"}, "model": {"source": "-"}, "explainer": explainer, "controls": []}
    job = validate(point, training=False)
    prepare(net.device.type)
    return SaeTracer(LanguageModel(net, AutoTokenizer.from_pretrained(SMOL)), sae, job, job.properties)


def steps_among(traced_rows):
    return [row for row in traced_rows if row.table == "steps"]


def shard(size):
    """Questions from all three categories."""
    rows = QUESTIONS.read(range(len(QUESTIONS)))
    return [rows[i * 101 % len(rows)]._replace(id=i) for i in range(size)]


@torch.no_grad()
def pass_by_pass(stock, tuned, prompt, n_steps):
    """The obvious program: a hook that swaps in the SAE's latest output, and a whole pass for each step."""
    ids = torch.tensor([tuned.lm.encode(prompt)])
    state = None
    predictions = []

    def hook(module, inputs, output):
        nonlocal state
        state = output[:, -1].clone() if state is None else tuned.sae(state).reconstruction
        output[:, -1] = state

    with stock.model.layers[22].register_forward_hook(hook):
        for _ in range(n_steps + 1):
            logits = stock(ids, logits_to_keep=1, use_cache=False).logits[0, -1]
            predictions.append(int(logits.log_softmax(0).topk(5).indices[0]))
    return predictions


def plain_pass(net, lm, prompts):
    """Each prompt's first prediction, from batches of like length."""

    def work(batch):
        rows = [torch.tensor(prompt) for prompt in batch]
        ids = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")
        return net(ids, mask, logits_to_keep=1, use_cache=False).logits[:, -1].argmax(1).tolist()

    return replace(lm, batch_tokens=256).in_batches(prompts, len, work)


def on_one_thread(folder, race):
    """Rows for the table of `speed.py`."""
    stock = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).requires_grad_(False)
    net = with_dense_layers(copy.deepcopy(stock))
    found, _ = find_in_files(str(folder), Autoencoding(hookpoint="layers.22"), Path())
    tuned = tracer_for(net, found.load(), "layers.22")
    rows = shard(SHARD_ON_CPU)
    prompts = [tuned.lm.encode(row.input) for row in rows]
    steps = steps_among(tuned(rows))
    predictions = [[step.prediction for step in steps if step.input_id == row.id] for row in rows]

    def loop():
        return [pass_by_pass(stock, tuned, row.input, len(predictions[row.id]) - 1) for row in rows[:LOOPED_PROMPTS]]

    laps = race(
        {
            "fpray": lambda: tuned(rows),
            "loop": loop,
            "one pass": lambda: plain_pass(stock, tuned.lm, prompts),
            "one pass, oneDNN": lambda: plain_pass(net, tuned.lm, prompts),
        }
    )
    states_a_prompt = len(steps) / len(rows)
    title = f"SAE, {states_a_prompt:.0f} states a prompt"
    our_seconds = laps.pop("fpray").seconds / len(rows)

    looped = laps.pop("loop")
    seconds_a_state = looped.seconds / sum(map(len, looped.result))
    same = sum(map(operator.eq, looped.result, predictions))
    yield Comparison(
        title, "loop", seconds_a_state * states_a_prompt, our_seconds, aim=60, same=same, compared=LOOPED_PROMPTS
    )

    for against, lap in laps.items():
        same = sum(first == path[0] for first, path in zip(lap.result, predictions, strict=True))
        yield Comparison(title, against, lap.seconds / len(rows), our_seconds, aim=0.5, same=same, compared=len(rows))
