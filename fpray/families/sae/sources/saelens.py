"""SAEs that SAELens loads, from its registry or from a folder in its layout."""

import json
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from importlib.util import find_spec
from typing import Any

from safetensors import SafetensorError

from fpray.core.errors import JobError, RunError, describe, nearest
from fpray.families.sae.autoencoder import Autoencoder
from fpray.families.sae.sources.found import CONFIG_FILE, FoundSae, SaeFiles, refusal
from fpray.families.sae.sources.saelens_internals import loading_at
from fpray.families.sae.sources.saelens_objects import as_autoencoder, official_name, origin_of
from fpray.models.checkpoint import HubFiles, commit_of
from fpray.models.hub_errors import from_hub

WEIGHTS_FILE = "sae_weights.safetensors"
KEY = "explainer.source"
MOST_IDS_IN_MESSAGE = 5
FAULTS_OF_FILES = (ValueError, KeyError, TypeError, RuntimeError, AssertionError, pickle.UnpicklingError)


def registry() -> dict[str, Any]:
    """SAELens's releases, by name."""
    _require()
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def in_release(name: str, sae_id: str | None, revision: str | None) -> FoundSae:
    """One SAE of a release, with the registry's corrections."""
    if name not in registry():
        raise refusal(f"SAELens has no release `{name}`. {nearest(name, registry())}")
    release = registry()[name]
    if sae_id is None or sae_id not in release.saes_map:
        some_ids = ", ".join(list(release.saes_map)[:MOST_IDS_IN_MESSAGE])
        hint = f"Its ids begin with {some_ids}."
        if near := get_close_matches(sae_id or "", release.saes_map, n=1):
            hint = f"Did you mean `{near[0]}`?"
        raise JobError(f"explainer.hookpoint: give the id of one of the {len(release.saes_map)} SAEs of {name}. {hint}")
    from sae_lens.loading.pretrained_sae_loaders import load_sae_config_from_huggingface

    own_revision = (release.config_overrides or {}).get("revision")
    commit = commit_of(release.repo_id, revision or own_revision, release.repo_type, KEY)
    with _explained(), loading_at(commit):
        config = from_hub(release.repo_id, KEY, partial(load_sae_config_from_huggingface, name, sae_id))
        origin = origin_of(config, has_scale=sae_id in release.norm_scaling_factor)

    origin = replace(origin, models=(official_name(release.model), *origin.models))
    if origin.centred is None and release.conversion_func:  # Another library trained it, on the model as it is.
        origin = replace(origin, centred=False)
    digest = f"{release.repo_id}@{commit}{release.saes_map[sae_id]}/{_corrections(release, sae_id)}"
    return FoundSae(origin, partial(_load_from_release, name, sae_id, commit), digest, commit)


def in_files(files: SaeFiles) -> FoundSae:
    """An SAE in SAELens's own layout. One that the registry lists gets its corrections."""
    checkpoint = files.checkpoint
    if isinstance(checkpoint, HubFiles):
        for name, release in registry().items():
            for sae_id, path in release.saes_map.items():
                if (release.repo_id, f"{path}/") == (checkpoint.repository, files.subfolder):
                    return in_release(name, sae_id, checkpoint.revision)

    _require()
    from sae_lens.loading.pretrained_sae_loaders import get_sae_lens_config_from_disk, handle_config_defaulting

    with _explained():
        config = get_sae_lens_config_from_disk(files.folder_with(CONFIG_FILE))
        # An old SAE that was saved again has its metadata, which SAELens would replace by defaults.
        if "metadata" not in config:
            config = handle_config_defaulting(config)
        return files.found(origin_of(config), partial(_load_from_files, files))


def _corrections(release: Any, sae_id: str) -> str:
    """What the registry changes of the SAE's own maths. What it says of the model goes into the job's settings."""
    from sae_lens.loading.pretrained_sae_loaders import LLM_METADATA_KEYS

    overrides = release.config_overrides or {}
    corrections = {key: value for key, value in overrides.items() if key not in LLM_METADATA_KEYS}
    if sae_id in release.norm_scaling_factor:
        corrections["scale"] = release.norm_scaling_factor[sae_id]
    return json.dumps(corrections, sort_keys=True) if corrections else ""


def _load_from_release(name: str, sae_id: str, commit: str) -> Autoencoder:
    repository = registry()[name].repo_id
    from sae_lens import SAE

    with _explained(), loading_at(commit):
        return as_autoencoder(from_hub(repository, KEY, partial(SAE.from_pretrained, name, sae_id, dtype="float32")))


def _load_from_files(files: SaeFiles) -> Autoencoder:
    _require()
    from sae_lens import SAE

    folder = files.folder_with(CONFIG_FILE, WEIGHTS_FILE)
    with _explained():
        return as_autoencoder(SAE.load_from_disk(folder, dtype="float32"))


def _require() -> None:
    if find_spec("sae_lens") is None:
        raise refusal("SAELens reads this SAE. Run `pip install 'fpray[saelens]'`, here and on every worker.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        # It warns to load the model as the SAE's metadata says, which fpray sees to.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except (JobError, RunError):
        raise
    except (*FAULTS_OF_FILES, OSError, SafetensorError) as error:
        raise refusal(f"SAELens can't load it: {describe(error)}") from error
