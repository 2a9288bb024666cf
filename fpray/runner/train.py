"""Train a job's models on the cluster, each into a model folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fpray.cluster.events import Done, Notice, Progress
from fpray.cluster.start import connected
from fpray.core.errors import JobError
from fpray.core.uris import is_uri
from fpray.core.work import Record, Work
from fpray.families.plans import TrainingPlan
from fpray.job.experiment import Experiment, differences
from fpray.models.locate import CARD
from fpray.runner.options import Options
from fpray.runner.progress import Meter
from fpray.store.folder import Folder
from fpray.store.remote import open_folder

UNFIT_FOR_A_FOLDER_NAME = re.compile(r"[^\w.=+-]+")
PERCENT_WHEN_SAVED = 100
PERCENT_WHEN_TRAINED = 99


def train(experiments: Sequence[Experiment[TrainingPlan]], out: Folder, options: Options) -> dict[str, Record]:
    """Each model's card, by its folder: `out` itself, or one within it for each point of a sweep."""
    if is_uri(out):
        raise JobError("--out: models are loaded from the driver's disk, so give a folder there.")
    folders = _folders(experiments, out)
    untrained = [
        experiment for experiment in experiments if not _is_trained(experiment, folders[experiment.id], options)
    ]
    meter = Meter(options.quiet)
    if untrained:
        with out.locked():
            _train_and_save(untrained, folders, options, meter)
    else:
        meter.say(f"{out} is trained: nothing to do.")
    return {str(folder): _card(folder) for folder in folders.values()}


def _folders(experiments: Sequence[Experiment[TrainingPlan]], out: Folder) -> dict[str, Folder]:
    names = {}
    for experiment in experiments:
        name = experiment.plan.settings.name or ""
        names[experiment.id] = UNFIT_FOR_A_FOLDER_NAME.sub("-", name).strip(".-")
    # Some file systems ignore case.
    are_distinct = len({name.lower() for name in names.values()}) == len(names)
    if not are_distinct or (len(names) > 1 and "" in names.values()):
        raise JobError("name: two models would share a folder. Give each case a `name` of its own.")
    return {key: open_folder(f"{out}/{name}") if name else out for key, name in names.items()}


def _card(folder: Folder) -> Record:
    return json.loads(folder.read(CARD) or "")


def _is_trained(experiment: Experiment[TrainingPlan], folder: Folder, options: Options) -> bool:
    """Does the folder hold this very model, whole? One that holds anything else is refused, unless to overwrite."""
    try:
        card = _card(folder)
        is_same_model = card["id"] == experiment.id
        changes = differences(card["identity"], experiment.identity)
    except (ValueError, KeyError, TypeError):
        if names := folder.sizes():
            raise JobError(f"--out: {folder} holds other files, such as {min(names)}. Choose a new folder.") from None
        return False

    was_cut_short = not card["files"]
    if was_cut_short:
        return False
    if is_same_model:
        return all(folder.read(file) for file in card["files"])
    if options.overwrite:
        return False
    raise JobError(f"--out: {folder} holds another model: {'; '.join(changes)}. Choose another, or give --overwrite.")


def _train_and_save(
    experiments: Sequence[Experiment[TrainingPlan]], folders: dict[str, Folder], options: Options, meter: Meter
) -> None:
    by_id = {experiment.id: experiment for experiment in experiments}
    for experiment in experiments:
        meter.add(experiment.id, f"{experiment.name} (%)", 0, PERCENT_WHEN_SAVED)

    with connected(options.address, None) as embedded, meter:
        # Ray reads its environment when it is imported, and `connected` has only now set that.
        from fpray.cluster.capacity import most_cores
        from fpray.cluster.scheduler import Scheduler

        scheduler = Scheduler(options.workers, embedded)
        at_a_time = min(len(experiments), options.workers or len(experiments))
        cores_each = max(1, most_cores() // at_a_time)
        for event in scheduler.execute([_work(experiment, cores_each) for experiment in experiments]):
            if isinstance(event, Notice):
                meter.say(event.message)
            elif isinstance(event, Progress):
                meter.reach(event.key, int(PERCENT_WHEN_TRAINED * event.share))
            elif isinstance(event, Done):
                _save(by_id[event.key], folders[event.key], event.result, event.ran_on)
                meter.reach(event.key, PERCENT_WHEN_SAVED)


def _work(experiment: Experiment[TrainingPlan], default_cores: int) -> Work:
    work = experiment.work([range(experiment.plan.n_inputs)])
    resources = replace(work.resources, cpus=work.resources.cpus or default_cores)
    return replace(work, resources=resources, splittable=False)


def _files_of_old_model(folder: Folder) -> set[str]:
    """Those that the folder's card lists, if it has one, and that are within the folder."""
    if folder.read(CARD) is None:
        return set()
    root = Path(folder.path("")).resolve()
    return {name for name in _card(folder)["files"] if Path(folder.path(name)).resolve().is_relative_to(root)}


def _save(experiment: Experiment[TrainingPlan], folder: Folder, files: dict[str, Any], ran_on: Record) -> None:
    """The training has succeeded, and only now does a model that the folder holds give way."""
    card = files.pop(CARD) | experiment.plan.card | ran_on
    card |= {"id": experiment.id, "settings": experiment.settings, "identity": experiment.identity}
    for name in _files_of_old_model(folder) - files.keys():
        folder.delete(name)
    # A card that lists no files marks the folder as ours and unfinished, so no kill can pair it with other weights.
    folder.write(CARD, json.dumps(card | {"files": []}).encode())
    for name, content in files.items():
        folder.write(name, content)
    folder.write(CARD, json.dumps(card | {"files": list(files)}, indent=1).encode() + b"\n")
