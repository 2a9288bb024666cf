"""A small TopK SAE (Gao et al., 2024) in sparsify's format, so that the whole path runs on a laptop."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.work import Failure, InputRow, progress
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.formats import CONFIG, SPARSIFY
from fpray.families.sae.settings import SaeTraining, TrainingJob
from fpray.inputs.source import survey
from fpray.inputs.text.prompts import Prompts, open_prompts
from fpray.models.language import model as language
from fpray.models.language.model import LanguageModel, find_module
from fpray.models.language.patching import Patcher, hooked
from fpray.models.locate import CARD
from fpray.models.training.folder import FORMAT

TEXTS, LENGTH = 256, 32
"""The model writes this many texts at a time, of this many tokens."""
GATHERING = 0.7
"""About the share of the time that goes into getting activations."""


def plan_training(job: TrainingJob, workspace: Workspace) -> Plan:
    checkpoint = language.pin(job.model, workspace.folder)
    net = language.skeleton(checkpoint)
    find_module(net, job.training.hookpoint, "training.hookpoint")
    dtype = job.model.dtype or ("bfloat16" if language.wants_gpu(job.resources) else "float32")
    job = replace(job, model=replace(job.model, revision=checkpoint.revision, dtype=dtype))
    source = open_prompts(job.data, workspace.folder, "train") if job.data else Prompts([{}], {"prompt": str}, {})
    ids = range(len(source))[: job.data.limit if job.data else None][: job.training.tokens]
    return Plan(
        settings=job,
        source=source,
        n_inputs=len(ids),
        shard_size=len(ids),
        digests={"data": survey(source.scan(ids)).digest, "model": f"{checkpoint.digest} {dtype}"},
        load=partial(language.load, checkpoint, dtype),
        start=lambda lm: partial(_train, lm, job),
        facts={"explainer": "sae"},
    )


def _train(lm: LanguageModel, job: TrainingJob, rows: list[InputRow]) -> dict[str, Any]:
    torch.manual_seed(job.seed)
    training, texts = job.training, []
    patcher = Patcher(lm, find_module(lm.net, training.hookpoint, "training.hookpoint"))
    count = 0
    for text in _read(patcher, rows) if job.data else _written(patcher, training.tokens):
        texts.append(text.float()[: training.tokens - count])
        progress.get()(GATHERING * (count := count + len(texts[-1])) / training.tokens)
        if count >= training.tokens:
            break
    if count < 256 or len(texts) < 2:
        raise JobError(f"data.source: {len(texts)} texts with {count} usable tokens are too few to train and test on.")
    # Whole texts are held out, as neighbouring tokens are much alike.
    held_out, z = torch.cat(texts[::10]), torch.cat([text for i, text in enumerate(texts) if i % 10])
    # Like the first token, a few others act as attention sinks, and their norm would swamp the loss.
    bound = 10 * z.norm(dim=1).median()
    z, held_out = (x[x.norm(dim=1) < bound] for x in (z, held_out))
    if training.k > (n_latents := z.shape[1] * training.expansion_factor):
        raise JobError(f"training.k: {training.k} is more than the {n_latents} latents.")

    sae = _fit(z, training)
    found = sae(held_out)
    measured = {
        "explained_variance": float(
            1 - (found.reconstruction - held_out).square().sum() / held_out.var(0, correction=0).sum() / len(held_out)
        ),
        "latents_used": len(found.latents[found.values > 0].unique()) / n_latents,
        "n_train": len(z),
        "n_test": len(held_out),
    }
    config = {"activation": "topk", "d_in": z.shape[1], "expansion_factor": training.expansion_factor, "k": training.k}
    tensors = {"encoder.weight": sae.W_enc, "encoder.bias": sae.b_enc, "W_dec": sae.W_dec, "b_dec": sae.b_dec}
    return {
        f"{training.hookpoint}/{CONFIG}": json.dumps(config).encode(),
        f"{training.hookpoint}/{SPARSIFY}": save({name: tensor.cpu() for name, tensor in tensors.items()}),
        CARD: {"format": FORMAT, "architecture": "topk-sae", "measured": measured},
    }


def _read(patcher: Patcher, rows: Sequence[InputRow]) -> Iterator[Tensor]:
    """Each text's activations, but for the first token's, whose norm is some 60 times the others'."""
    for row in rows:
        if not isinstance(tokens := patcher.lm.encode(row.input), Failure):
            yield patcher.outputs([tokens])[0, 1:]


@torch.no_grad()
def _written(patcher: Patcher, tokens: int) -> Iterator[Tensor]:
    """The same for texts that the model samples, each from a random word, among its 50 likeliest tokens."""
    lm, n_texts = patcher.lm, min(TEXTS, -(-tokens // LENGTH))
    words = [token for token, text in enumerate(lm.vocabulary) if text.istitle() and text.isalpha()] or [lm.first_token]
    seen: list[Tensor] = []

    def keep(output: Tensor) -> Tensor:
        seen.append(output)
        return output

    while True:
        ids, cache = torch.tensor(words, device=lm.device)[torch.randint(len(words), (n_texts, 1))], None
        seen.clear()
        with hooked(patcher.module, keep):
            for _ in range(LENGTH + 1):
                output = lm.net(input_ids=ids, past_key_values=cache, use_cache=True)
                top, cache = output.logits[:, -1].float().topk(50), output.past_key_values
                ids = top.indices.gather(1, top.values.softmax(1).multinomial(1))
        yield from torch.cat(seen[1:], dim=1)


def _fit(z: Tensor, training: SaeTraining) -> Sae:
    mean, width = z.mean(0), z.shape[1]
    scale = (z - mean).std()
    x = (z - mean) / scale
    W_dec = nn.Parameter(nn.functional.normalize(torch.randn(width * training.expansion_factor, width).to(x)))
    # Tied at first, and scaled down so that k latents together don't overshoot.
    W_enc = nn.Parameter(W_dec.detach() * min(1, 0.3 * width / training.k))
    b_enc, b_dec = nn.Parameter(x.new_zeros(len(W_dec))), nn.Parameter(x.new_zeros(width))
    optimizer = torch.optim.Adam([W_enc, b_enc, W_dec, b_dec], fused=True)
    batches = -(-len(x) // training.batch_size)
    total = training.epochs * batches
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, training.learning_rate, total_steps=total + 1)
    for done, indices in enumerate(
        (part for _ in range(training.epochs) for part in torch.randperm(len(x)).tensor_split(batches)), 1
    ):
        pre = (x[indices] - b_dec) @ W_enc.T + b_enc
        top = pre.topk(training.k, sorted=False)
        code = torch.zeros_like(pre).scatter(1, top.indices, top.values.relu())
        optimizer.zero_grad()
        (code @ W_dec + b_dec - x[indices]).square().mean().backward()
        optimizer.step()
        schedule.step()
        W_dec.data /= W_dec.data.norm(dim=1, keepdim=True)
        progress.get()(GATHERING + (1 - GATHERING) * done / total)
    offset = b_dec.data * scale + mean
    return Sae(
        activation="topk",
        k=training.k,
        W_enc=W_enc.data,
        b_enc=b_enc.data * scale,
        W_dec=W_dec.data,
        b_dec=offset,
        shift=offset,
    )
