"""A small TopK SAE (Gao et al., 2024) in sparsify's format, so that the whole path runs on a laptop."""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.work import InputRow, Program, progress
from fpray.core.workspace import Workspace
from fpray.families.plans import TrainingPlan
from fpray.families.sae import activations
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.encoding import own_bos_digests
from fpray.families.sae.settings import FEWEST_TOKENS, SaeTraining, SaeTrainingJob
from fpray.families.sae.sources import sparsify
from fpray.families.sae.sources.found import CONFIG_FILE
from fpray.inputs.selection import Sampled, chosen_rows
from fpray.inputs.source import Source, survey
from fpray.inputs.text.prompts import held_prompts, open_prompts
from fpray.models.folder import FORMAT
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Patcher
from fpray.models.language.sites import find_site
from fpray.models.locate import CARD

GATHERING_SHARE = 0.7
"""About the share of the time that goes into getting activations."""
HOLD_OUT_EVERY = 10
SINK_NORM = 10
"""An activation with this many times the median norm is taken for an attention sink."""
FIRST_GAIN = 0.3
"""At first the k active latents together give back at most about this much of an activation."""


def plan_training(job: SaeTrainingJob, workspace: Workspace) -> TrainingPlan:
    """Locate the language model, and open the texts. Without any, one empty row stands in for the data."""
    model = backends.pin(job.model, workspace.folder, job.resources.gpus)
    find_site(model.net, job.training.hookpoint, "training.hookpoint")
    job = replace(job, model=model.settings)
    if job.data is None:
        texts: Source = held_prompts([None], [None])
        ids = range(1)
    else:
        texts = open_prompts(job.data, workspace.folder, "train")
        positions = chosen_rows(texts, job.data)
        if job.data.sample:
            texts = Sampled(texts, positions)
        ids = range(len(positions))[: job.training.tokens]
    digests = {"data": survey(texts.scan(ids)).digest, "model": model.digest}
    digests |= own_bos_digests(model.unloaded(), texts.scan(ids), prepend_bos=None)
    return TrainingPlan(
        settings=job,
        title="sae",
        source=texts,
        n_inputs=len(ids),
        digests=digests,
        program=Program(model_key=model.digest, load=model.loader(1), start=lambda lm: partial(_train, lm, job)),
        card={"explainer": "sae"},
    )


def _train(lm: LanguageModel, job: SaeTrainingJob, rows: list[InputRow]) -> dict[str, Any]:
    torch.manual_seed(job.seed)
    training = job.training
    patcher = Patcher(lm, find_site(lm.net, training.hookpoint, "training.hookpoint"))
    if job.data is None:
        texts = _gather(activations.of_written_texts(patcher, training.tokens), training.tokens)
    else:
        texts = _gather(activations.of_given_texts(patcher, rows), training.tokens)
    z, held_out = _split(texts)
    width = z.shape[1]
    n_latents = width * training.expansion_factor
    if training.k > n_latents:
        raise JobError(f"training.k: {training.k} is more than the {n_latents} latents.")

    sae = _fit(z, training)
    config = {"activation": "topk", "d_in": width, "expansion_factor": training.expansion_factor, "k": training.k}
    tensors = {"encoder.weight": sae.W_enc, "encoder.bias": sae.b_enc, "W_dec": sae.W_dec, "b_dec": sae.b_dec}
    measured = _measure(sae, held_out) | {"n_train": len(z), "n_test": len(held_out)}
    return {
        f"{training.hookpoint}/{CONFIG_FILE}": json.dumps(config).encode(),
        f"{training.hookpoint}/{sparsify.WEIGHTS_FILE}": save({name: tensor.cpu() for name, tensor in tensors.items()}),
        CARD: {"format": FORMAT, "architecture": "topk-sae", "measured": measured},
    }


def _gather(texts: Iterable[Tensor], most_tokens: int) -> list[Tensor]:
    """The activations of as many texts as it takes."""
    gathered = []
    n_tokens = 0
    for text in texts:
        gathered.append(text.float()[: most_tokens - n_tokens])
        n_tokens += len(gathered[-1])
        progress.get()(GATHERING_SHARE * n_tokens / most_tokens)
        if n_tokens >= most_tokens:
            break
    if n_tokens < FEWEST_TOKENS or len(gathered) < 2:
        raise JobError(
            f"data.source: {len(gathered)} texts with {n_tokens} usable tokens are too few to train and test on."
        )
    return gathered


def _split(texts: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The activations to learn from, and those to test on. Whole texts are held out, as neighbours are much alike."""
    held_out = torch.cat(texts[::HOLD_OUT_EVERY])
    z = torch.cat([text for number, text in enumerate(texts) if number % HOLD_OUT_EVERY])
    # Like the first token, a few others act as attention sinks, and their norm would swamp the loss.
    bound = SINK_NORM * z.norm(dim=1).median()
    return z[z.norm(dim=1) < bound], held_out[held_out.norm(dim=1) < bound]


def _measure(sae: Sae, held_out: Tensor) -> dict[str, float]:
    reconstruction, latents, values = sae(held_out)
    squared_error = (reconstruction - held_out).square().sum()
    variance = held_out.var(0, correction=0).sum()
    return {
        "explained_variance": float(1 - squared_error / variance / len(held_out)),
        "latents_used": len(latents[values > 0].unique()) / len(sae.W_dec),
    }


def _fit(z: Tensor, training: SaeTraining) -> Sae:
    """It learns on standardised activations, and the mean and the scale are then folded into its biases."""
    width = z.shape[1]
    mean = z.mean(0)
    scale = (z - mean).std()
    x = (z - mean) / scale

    W_dec = nn.Parameter(nn.functional.normalize(torch.randn(width * training.expansion_factor, width).to(x)))
    # Tied at first, and scaled down so that k latents together don't overshoot.
    W_enc = nn.Parameter(W_dec.detach() * min(1, FIRST_GAIN * width / training.k))
    b_enc = nn.Parameter(x.new_zeros(len(W_dec)))
    b_dec = nn.Parameter(x.new_zeros(width))

    batches_per_epoch = math.ceil(len(x) / training.batch_size)
    n_updates = training.epochs * batches_per_epoch
    optimizer = torch.optim.Adam([W_enc, b_enc, W_dec, b_dec], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, training.learning_rate, total_steps=n_updates + 1)
    n_done = 0
    for _ in range(training.epochs):
        for indices in torch.randperm(len(x)).tensor_split(batches_per_epoch):
            batch = x[indices]
            pre_activations = (batch - b_dec) @ W_enc.T + b_enc
            top = pre_activations.topk(training.k, sorted=False)
            code = torch.zeros_like(pre_activations).scatter(1, top.indices, top.values.relu())
            loss = (code @ W_dec + b_dec - batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            W_dec.data /= W_dec.data.norm(dim=1, keepdim=True)
            n_done += 1
            progress.get()(GATHERING_SHARE + (1 - GATHERING_SHARE) * n_done / n_updates)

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
