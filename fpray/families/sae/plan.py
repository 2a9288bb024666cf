"""From an SAE job to its plan. The driver reads only settings; the weights are loaded where they are used."""

import glob
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fpray.core import usercode
from fpray.core.errors import JobError, nearest
from fpray.core.fingerprint import fingerprint
from fpray.core.functions import split_function
from fpray.core.seeds import sample_ids
from fpray.core.workspace import Workspace
from fpray.families.base import CONTROL_SAMPLE, Plan
from fpray.families.sae.autoencoder import Autoencoder, Foreign
from fpray.families.sae.formats import CONFIG, SAELENS, SPARSIFY, Config
from fpray.families.sae.settings import AnswerInTopK, Autoencoding, SaeJob
from fpray.families.sae.tracer import COLUMNS, Experiment
from fpray.inputs.source import survey
from fpray.inputs.text.prompts import Prompts, open_prompts
from fpray.models.checkpoint import Checkpoint, HubFiles, LocalFiles
from fpray.models.copying import copied
from fpray.models.language import backends
from fpray.models.language import model as language
from fpray.models.language.model import LanguageModel, blocks_of, find_module
from fpray.models.language.vllm_patching import block_number
from fpray.models.locate import locate_model
from fpray.recursion.properties import columns_of, fetch

SHARD = {False: 64, True: 512}
"""Prompts, on a CPU and on a GPU, where the SAE's loop needs some 270 live rows to be bound by compute."""
VLLM_SHARE = 0.7
"""Of a worker's GPU memory. The rest is for the SAE and the logits."""


class Found(NamedTuple):
    """An SAE that has been located, but not loaded."""

    settings: Autoencoding
    load: Callable[[], Autoencoder]
    digest: str
    n_bytes: int = 0


def plan_files(job: SaeJob, workspace: Workspace) -> Plan:
    source = workspace.once(repr(job.data), lambda: open_prompts(job.data, workspace.folder))
    on_gpu = language.wants_gpu(job.resources)
    model = workspace.once((job.model, on_gpu), lambda: backends.pin(job.model, workspace.folder, on_gpu))
    sae = _find(job.explainer, model.net, workspace.folder)
    if job.model.backend == "vllm":
        block_number(model.net, sae.settings.module or "")
    load = model.loader(VLLM_SHARE * (job.resources.gpus or 1))
    planned = _plan(replace(job, model=model.settings), source, sae, model.digest, load, on_gpu, workspace.folder)
    return replace(planned, pooled=True, memory=sae.n_bytes + model.n_bytes)


def plan_objects(job: SaeJob, model: Any, prompts: Any, answers: Any) -> Plan:
    if not isinstance(model, tuple) or len(model) != 2 + (job.explainer.source is None):
        raise JobError("model: give (model, tokenizer, sae), or (model, tokenizer) with `explainer.source`.")
    net, tokenizer, *given = model
    job = replace(job, model=backends.describe_held(job.model, net))
    answers = [None] * len(prompts) if answers is None else answers
    if isinstance(prompts, str) or len(answers) != len(prompts) or not len(prompts):
        raise JobError("Give a list of prompts, and as labels one answer for each, or none.")
    records = [{"prompt": prompt, "answer": answer} for prompt, answer in zip(prompts, answers, strict=True)]
    source = Prompts(records, {"prompt": str, "answer": str}, {})
    sae = _foreign(job.explainer, copied(given[0]), "", net) if given else _find(job.explainer, net, Path.cwd())
    return _plan(
        job,
        source,
        sae,
        net.name_or_path,
        lambda _: LanguageModel(net, tokenizer),
        net.device.type == "cuda",
        Path.cwd(),
    )


def _plan(
    job: SaeJob, source: Prompts, sae: Found, model: str, load: Callable[[str], Any], on_gpu: bool, folder: Path
) -> Plan:
    job, ids = replace(job, explainer=sae.settings), range(len(source))[: job.data.limit]
    unanswered = (row for row in source.scan(ids) if row.columns["answer"] is None)
    if any(isinstance(p, AnswerInTopK) for p in job.properties) and (row := next(unanswered, None)):
        raise JobError(f"properties: `answer-in-top-k` needs answers, and input {row.id} has none.")
    wanted, digests = fetch(job.properties, folder)
    ready: Any = tuple(wanted)
    controlled = frozenset(sample_ids(len(ids), CONTROL_SAMPLE, job.seed, "controls") if job.controls else ())
    return Plan(
        settings=job,
        source=source,
        n_inputs=len(ids),
        shard_size=SHARD[on_gpu],
        digests=digests | {"data": survey(source.scan(ids)).digest, "model": model, "SAE": sae.digest},
        load=load,
        start=partial(_start, sae.load, replace(job, properties=ready), controlled),
        untried=True,
        columns=COLUMNS | {"steps": COLUMNS["steps"] | columns_of(job.properties)},
        facts={"explainer": "sae-rescaled" if job.explainer.rescale else "sae", "dtype": job.model.dtype},
    )


def _start(load: Callable[[], Autoencoder], job: SaeJob, controlled: frozenset[int], lm: LanguageModel) -> Experiment:
    return Experiment(lm, load(), job, controlled)


def _find(settings: Autoencoding, net: Any, folder: Path) -> Found:
    assert settings.source is not None
    if function := split_function(settings.source):
        given, code = usercode.build(locate_model(settings.source, folder), function[1], "explainer.source")
        return _foreign(settings, given, code, net)

    checkpoint, within = _pin(settings.source, settings, folder)
    path = checkpoint.folder([f"{within}{CONFIG}"]) / within / CONFIG
    config, blocks = Config.read(path), blocks_of(net)
    # TransformerLens hooks an MLP's output after any norm that follows it.
    mlp = "post_feedforward_layernorm" if blocks and hasattr(blocks[1][0], "post_feedforward_layernorm") else "mlp"
    trained_on = None if settings.module else config.module(blocks[0] if blocks else "", mlp)
    if not (settings.module or trained_on or within) and path.parent.name in dict(net.base_model.named_modules()):
        trained_on = path.parent.name
    name = settings.module or trained_on or settings.hookpoint or path.parent.name
    module = find_module(net, name, "explainer.hookpoint")
    if trained_on and settings.hookpoint and not within and settings.hookpoint not in (name, *config.training.values()):
        raise JobError(
            f"explainer.hookpoint: this SAE was trained on `{name}`. To hook another, set `explainer.module`."
        )
    if blocks and module in list(blocks[1]) and config.width != (width := net.config.get_text_config().hidden_size):
        raise JobError(f"explainer.source: the SAE takes width {config.width}, and `{name}` gives {width}.")
    settings = replace(
        settings,
        revision=checkpoint.revision,
        module=name,
        prepend_bos=config.training.get("prepend_bos") if settings.prepend_bos is None else settings.prepend_bos,
        center=config.expects_centering(net.config.model_type) if settings.center is None else settings.center,
    )
    if settings.center and config.normalize == "constant_norm_rescale":
        raise JobError(
            "explainer.center: fpray can't centre for an SAE that rescales its input. Use `file.py:function`."
        )
    load = partial(_load, checkpoint, within, config, settings.center)
    return Found(
        settings, load, checkpoint.digest + within * isinstance(checkpoint, HubFiles), 8 * config.latents * config.width
    )


def _pin(source: str, settings: Autoencoding, folder: Path) -> tuple[Checkpoint, str]:
    """The files, and the hookpoint's folder among them: its own, or else the top."""
    places = [f"{settings.hookpoint}/", ""] if settings.hookpoint else [""]
    root = folder / Path(source).expanduser()
    for within in places:
        if source.startswith("hf:"):
            if found := HubFiles.pin(source[3:], settings.revision, within + CONFIG, "explainer.source"):
                return found, within
        elif (root / within / CONFIG).is_file():
            return LocalFiles.pin(root, [glob.escape(within) + name for name in (CONFIG, SPARSIFY, SAELENS)]), within
    there = [path.parent.name for path in root.glob(f"*/{CONFIG}")]
    hint = nearest(settings.hookpoint or "", there) if there else "Name the folder that has the SAE's."
    raise JobError(f"explainer.hookpoint: {source} has no {places[0]}{CONFIG}. {hint}")


def _load(checkpoint: Checkpoint, within: str, config: Config, center: bool | None) -> Autoencoder:
    sae = config.load(checkpoint.folder([within + config.weights]) / within)
    return sae.centering() if center else sae


def _foreign(settings: Autoencoding, given: Any, code: str, net: Any) -> Found:
    if not (hasattr(given, "encode") and hasattr(given, "decode")):
        raise JobError(f"explainer.source: an SAE has `encode` and `decode`, and this {type(given).__name__} doesn't.")
    if settings.center:
        raise JobError("explainer.center: an SAE of your own does that in its `encode`.")
    if not (name := settings.module or settings.hookpoint):
        raise JobError("explainer.hookpoint: name the module whose output the SAE takes, such as `layers.8`.")
    find_module(net, name, "explainer.hookpoint")
    return Found(replace(settings, module=name), partial(Foreign, given), fingerprint(given, code))
