"""Find the SAE that a job names, and the module that it belongs to. Only its settings are read, and not its weights."""

import glob
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fpray.core import usercode
from fpray.core.errors import JobError, nearest
from fpray.core.fingerprint import fingerprint
from fpray.core.functions import locate_function, split_function
from fpray.families.sae.autoencoder import Autoencoder, Foreign
from fpray.families.sae.formats import CONFIG_FILE, SAELENS_FILE, SPARSIFY_FILE, Config
from fpray.families.sae.settings import Autoencoding
from fpray.models.checkpoint import Checkpoint, HubFiles, LocalFiles
from fpray.models.language.anatomy import blocks_of, find_module

if TYPE_CHECKING:
    from transformers import PreTrainedModel

BYTES_PER_LATENT_AND_DIMENSION = 8
"""A float32 in the encoder, and one in the decoder."""
NORM_AFTER_MLP = "post_feedforward_layernorm"


class LocatedSae(NamedTuple):
    """An SAE that has been found, but not loaded."""

    settings: Autoencoding
    """With the module, and whatever else the SAE's files say, written out."""
    load: Callable[[], Autoencoder]
    digest: str
    n_bytes: int = 0


class SaeFiles(NamedTuple):
    """Where one SAE's files are."""

    checkpoint: Checkpoint
    subfolder: str
    """Within the checkpoint: the hookpoint's name and a slash, or nothing."""

    def folder_with(self, file: str) -> Path:
        """The SAE's folder, once this file is in it."""
        return self.checkpoint.folder([self.subfolder + file]) / self.subfolder

    @property
    def digest(self) -> str:
        """A commit on the hub covers every SAE of its repository, so there the subfolder counts too."""
        if isinstance(self.checkpoint, HubFiles):
            return self.checkpoint.digest + self.subfolder
        return self.checkpoint.digest


def locate_sae(settings: Autoencoding, net: "PreTrainedModel", folder: Path) -> LocatedSae:
    """The SAE of `explainer.source`, for this language model. Relative paths start at `folder`."""
    assert settings.source is not None
    if split_function(settings.source):
        path, function_name = locate_function(settings.source, folder, "explainer.source")
        built = usercode.build(path, function_name, "explainer.source")
        return adopt_sae(built.value, settings, net, built.digest)

    files = _pin(settings.source, settings, folder)
    sae_folder = files.folder_with(CONFIG_FILE)
    config = Config.read(sae_folder / CONFIG_FILE)
    module_name = _module_name(settings, config, net, sae_folder.name, has_subfolder=bool(files.subfolder))
    _check_width(config, net, module_name)

    settings = replace(settings, revision=files.checkpoint.revision, module=module_name)
    if settings.prepend_bos is None:
        settings = replace(settings, prepend_bos=config.training.get("prepend_bos"))
    if settings.center is None:
        settings = replace(settings, center=config.expects_centering(net.config.model_type))
    if settings.center and config.normalize == "constant_norm_rescale":
        raise JobError(
            "explainer.center: fpray can't centre for an SAE that rescales its input. Use `file.py:function`."
        )
    n_bytes = BYTES_PER_LATENT_AND_DIMENSION * config.latents * config.width
    return LocatedSae(settings, partial(_load, files, config, settings.center), files.digest, n_bytes)


def adopt_sae(sae: Any, settings: Autoencoding, net: "PreTrainedModel", code: str = "") -> LocatedSae:
    """An object of the user's with `encode` and `decode`. `code` is the digest of the code that made it."""
    if not (hasattr(sae, "encode") and hasattr(sae, "decode")):
        raise JobError(f"explainer.source: an SAE has `encode` and `decode`, and this {type(sae).__name__} doesn't.")
    if settings.center:
        raise JobError("explainer.center: an SAE of your own does that in its `encode`.")
    module_name = settings.module or settings.hookpoint
    if not module_name:
        raise JobError("explainer.hookpoint: name the module whose output the SAE takes, such as `layers.8`.")
    find_module(net, module_name, "explainer.hookpoint")
    return LocatedSae(replace(settings, module=module_name), partial(Foreign, sae), fingerprint(sae, code))


def _pin(source: str, settings: Autoencoding, folder: Path) -> SaeFiles:
    """The SAE is in its hookpoint's subfolder, or else at the top."""
    subfolders = [f"{settings.hookpoint}/", ""] if settings.hookpoint else [""]
    root = folder / Path(source).expanduser()
    for subfolder in subfolders:
        if source.startswith("hf:"):
            on_hub = HubFiles.pin(
                source.removeprefix("hf:"), settings.revision, subfolder + CONFIG_FILE, "explainer.source"
            )
            if on_hub:
                return SaeFiles(on_hub, subfolder)
        elif (root / subfolder / CONFIG_FILE).is_file():
            patterns = [glob.escape(subfolder) + name for name in (CONFIG_FILE, SPARSIFY_FILE, SAELENS_FILE)]
            return SaeFiles(LocalFiles.pin(root, patterns), subfolder)

    hookpoints = [path.parent.name for path in root.glob(f"*/{CONFIG_FILE}")]
    hint = nearest(settings.hookpoint or "", hookpoints) if hookpoints else "Name the folder that has the SAE's."
    raise JobError(f"explainer.hookpoint: {source} has no {subfolders[0]}{CONFIG_FILE}. {hint}")


def _module_name(
    settings: Autoencoding, config: Config, net: "PreTrainedModel", folder_name: str, has_subfolder: bool
) -> str:
    """The job's `module`, or the one that the SAE was trained on, or else its hookpoint."""
    if settings.module:
        return settings.module
    trained_on = _module_in_config(config, net)
    if not trained_on and not has_subfolder and folder_name in dict(net.base_model.named_modules()):
        trained_on = folder_name
    if not trained_on:
        return settings.hookpoint or folder_name

    # The hookpoint didn't choose a subfolder, so the job must mean it as the module.
    names_of_module = (trained_on, *config.training.values())
    if settings.hookpoint and not has_subfolder and settings.hookpoint not in names_of_module:
        raise JobError(
            f"explainer.hookpoint: this SAE was trained on `{trained_on}`. To hook another, set `explainer.module`."
        )
    return trained_on


def _module_in_config(config: Config, net: "PreTrainedModel") -> str | None:
    named_blocks = blocks_of(net)
    if named_blocks is None:
        return config.module("", "mlp")
    name, blocks = named_blocks
    # TransformerLens hooks an MLP's output after any norm that follows it.
    return config.module(name, NORM_AFTER_MLP if hasattr(blocks[0], NORM_AFTER_MLP) else "mlp")


def _check_width(config: Config, net: "PreTrainedModel", module_name: str) -> None:
    """Only a whole block's width is known without running the model."""
    module = find_module(net, module_name, "explainer.hookpoint")
    _, blocks = blocks_of(net) or ("", [])
    if module not in list(blocks):
        return
    width = net.config.get_text_config().hidden_size
    if config.width != width:
        raise JobError(f"explainer.source: the SAE takes width {config.width}, and `{module_name}` gives {width}.")


def _load(files: SaeFiles, config: Config, center: bool | None) -> Autoencoder:
    sae = config.load(files.folder_with(config.weights))
    return sae.centering() if center else sae
