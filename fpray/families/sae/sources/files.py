"""Find an SAE's files, in a folder or on the hub, and tell their layout."""

import glob
import json
from pathlib import Path

from fpray.core.errors import JobError, nearest
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sources import gemma_scope, saelens, sparsify
from fpray.families.sae.sources.found import CONFIG_FILE, FoundSae, SaeFiles, refusal
from fpray.models.checkpoint import HubFiles, LocalFiles, commit_of
from fpray.models.locate import HUB_PREFIX, local_path

KEY = "explainer.source"
WITH_A_CONFIG = (CONFIG_FILE, sparsify.WEIGHTS_FILE, saelens.WEIGHTS_FILE)


def find_in_files(source: str, settings: Autoencoding, folder: Path) -> tuple[FoundSae, SaeFiles]:
    """The SAE is in its hookpoint's subfolder, or else at the top. Relative paths start at `folder`."""
    subfolders = [f"{settings.hookpoint}/", ""] if settings.hookpoint else [""]
    root = local_path(source, folder)
    for subfolder in subfolders:
        if source.startswith(HUB_PREFIX):
            found = _on_hub(source.removeprefix(HUB_PREFIX), subfolder, settings)
        else:
            found = _in_folder(root, subfolder, settings)
        if found:
            return found

    hookpoints = [path.parent.name for path in root.glob(f"*/{CONFIG_FILE}")]
    hint = "Name the folder that has the SAE's."
    if not settings.module:
        hint += f" One that has a {gemma_scope.WEIGHTS_FILE} needs `explainer.module`."
    if hookpoints:
        hint = nearest(settings.hookpoint or "", hookpoints)
    raise JobError(f"explainer.hookpoint: {source} has no {subfolders[0]}{CONFIG_FILE}. {hint}")


def _on_hub(repository: str, subfolder: str, settings: Autoencoding) -> tuple[FoundSae, SaeFiles] | None:
    if settings.module:
        commit = HubFiles(repository, commit_of(repository, settings.revision, None, KEY), KEY)
        if commit.has(subfolder + gemma_scope.WEIGHTS_FILE) and not commit.has(subfolder + CONFIG_FILE):
            files = SaeFiles(commit, subfolder)
            return gemma_scope.in_files(files), files
    pinned = HubFiles.pin(repository, settings.revision, subfolder + CONFIG_FILE, KEY)
    return None if pinned is None else _by_its_config(SaeFiles(pinned, subfolder))


def _in_folder(root: Path, subfolder: str, settings: Autoencoding) -> tuple[FoundSae, SaeFiles] | None:
    def pinned(*names: str) -> SaeFiles:
        return SaeFiles(LocalFiles.pin(root, [glob.escape(subfolder) + name for name in names]), subfolder)

    if (root / subfolder / CONFIG_FILE).is_file():
        return _by_its_config(pinned(*WITH_A_CONFIG))
    if settings.module and (root / subfolder / gemma_scope.WEIGHTS_FILE).is_file():
        files = pinned(gemma_scope.WEIGHTS_FILE)
        return gemma_scope.in_files(files), files
    return None


def _by_its_config(files: SaeFiles) -> tuple[FoundSae, SaeFiles]:
    path = files.folder_with(CONFIG_FILE) / CONFIG_FILE
    try:
        config = json.loads(path.read_bytes())
        if "d_sae" not in config:
            return sparsify.in_files(files, config), files
    except JobError:  # It is a ValueError too, and already says what is wrong.
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise refusal(f"{path} is neither sparsify's nor SAELens's: {error!r}") from error
    return saelens.in_files(files), files
