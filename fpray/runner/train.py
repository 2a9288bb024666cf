"""Train a job's models on the cluster, each into a model folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fpray.cluster.start import connected
from fpray.core.errors import JobError
from fpray.core.uris import is_uri
from fpray.core.work import Work
from fpray.job.experiment import Experiment, differences
from fpray.models.locate import CARD
from fpray.runner.progress import Meter
from fpray.runner.run import Options
from fpray.store.folder import Folder
from fpray.store.remote import open_folder


def train(experiments: Sequence[Experiment], out: Folder, options: Options) -> dict[str, dict[str, Any]]:
    """Each model's card, by its folder: `out` itself, or one within it for each point of a sweep."""
    if is_uri(out):
        raise JobError("--out: models are loaded from the driver's disk, so give a folder there.")
    names = [re.sub(r"[^\w.=+-]+", "-", e.plan.settings.name or "").strip(".-") for e in experiments]
    if len({name.lower() for name in names}) < len(names) or (len(names) > 1 and not all(names)):
        raise JobError("name: two models would share a folder. Give each case a `name` of its own.")
    folders = {e.id: open_folder(f"{out}/{name}") if name else out for e, name in zip(experiments, names, strict=True)}
    meter = Meter(options.quiet)
    if untrained := [e for e in experiments if not _is_trained(e, folders[e.id], options.overwrite)]:
        with out.locked():
            _execute({experiment.id: experiment for experiment in untrained}, folders, options, meter)
    else:
        meter.say(f"{out} is trained: nothing to do.")
    return {str(folder): json.loads(folder.read(CARD) or "") for folder in folders.values()}


def _is_trained(experiment: Experiment, folder: Folder, overwrite: bool) -> bool:
    held = folder.sizes()
    try:
        card = json.loads(folder.read(CARD) or "")
        same, changes = card["id"] == experiment.id, differences(card["identity"], experiment.identity)
    except (ValueError, KeyError, TypeError):
        if held:
            raise JobError(f"--out: {folder} holds other files, such as {min(held)}. Choose a new folder.") from None
        return False
    if same or overwrite or not card["files"]:
        return same and bool(card["files"]) and all(folder.read(file) for file in card["files"])
    raise JobError(f"--out: {folder} holds another model: {'; '.join(changes)}. Choose another, or give --overwrite.")


def _execute(experiments: dict[str, Experiment], folders: dict[str, Folder], options: Options, meter: Meter) -> None:
    for key, experiment in experiments.items():
        meter.add(key, f"{experiment.name} (%)", 0, 100)
    shares = dict.fromkeys(experiments, 0.0)
    with connected(options.address, None) as embedded, meter:
        from fpray.cluster.capacity import most_cores
        from fpray.cluster.scheduler import Done, Progress, Scheduler, Waiting

        scheduler = Scheduler(options.workers, embedded)
        cpus = max(1, most_cores() // min(len(experiments), options.workers or len(experiments)))
        for event in scheduler.execute([_work(experiment, cpus) for experiment in experiments.values()]):
            if isinstance(event, Waiting):
                meter.say(event.message)
            if isinstance(event, Done):
                _save(experiments[event.key], folders[event.key], event.result, event.ran_on)
            if isinstance(event, Done | Progress):
                share = 100 if isinstance(event, Done) else int(99 * event.share)
                if share > shares[event.key]:
                    meter.advance(event.key, share - shares[event.key])
                    shares[event.key] = share


def _work(experiment: Experiment, cpus: int) -> Work:
    work = experiment.work([range(experiment.plan.n_inputs)])
    return replace(work, resources=replace(work.resources, cpus=work.resources.cpus or cpus), splittable=False)


def _save(experiment: Experiment, folder: Folder, files: dict[str, Any], ran_on: dict[str, Any]) -> None:
    card = files.pop(CARD) | experiment.plan.facts | ran_on
    card |= {"id": experiment.id, "settings": experiment.settings, "identity": experiment.identity}
    # A card that lists no files marks the folder as ours and unfinished, so no kill can pair it with other weights.
    folder.write(CARD, json.dumps(card | {"files": []}).encode())
    for name, content in files.items():
        folder.write(name, content)
    folder.write(CARD, json.dumps(card | {"files": list(files)}, indent=1).encode() + b"\n")
