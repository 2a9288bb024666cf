"""Find the SAE that a job names, and settle how it meets the model. Only its settings are read, and not its weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.fingerprint import fingerprint
from fpray.core.functions import locate_function, split_function
from fpray.families.prompting import PromptedModel
from fpray.families.sae.autoencoder import Autoencoder, Foreign
from fpray.families.sae.settings import RELEASE_PREFIX, Autoencoding
from fpray.families.sae.sources import saelens, saelens_objects, sparsify
from fpray.families.sae.sources.files import find_in_files
from fpray.families.sae.sources.found import CONFIG_FILE, FoundSae, Origin, SaeFiles
from fpray.families.sae.sources.hooks import expects_centring, site_name
from fpray.models.language.anatomy import blocks_of
from fpray.models.language.sites import find_site
from fpray.models.locate import HUB_PREFIX

if TYPE_CHECKING:
    from transformers import PreTrainedModel

UNKNOWN = Origin()
"""That of a user's own SAE."""


class LocatedSae(NamedTuple):
    """An SAE that has been found, but not loaded."""

    settings: Autoencoding
    """With the module, and whatever else the SAE says, written out."""
    load: Callable[[], Autoencoder]
    digest: str
    n_bytes: int
    notes: list[str]
    """What the summary should say of it."""


def locate_sae(settings: Autoencoding, model: PromptedModel, folder: Path) -> LocatedSae:
    """The SAE of `explainer.source`, for this language model. Relative paths start at `folder`."""
    source = settings.source
    assert source is not None
    if source.startswith(RELEASE_PREFIX):
        found = saelens.in_release(source.removeprefix(RELEASE_PREFIX), settings.hookpoint, settings.revision)
        return _settled(found, settings, model, lambda: site_name(found.origin, model.net))
    if split_function(source):
        path, function_name = locate_function(source, folder, "explainer.source")
        built = usercode.build(path, function_name, "explainer.source")
        return adopt_sae(built.value, settings, model, built.digest)

    found, files = find_in_files(source, settings, folder)
    if settings.hookpoint and not files.subfolder and settings.hookpoint != found.origin.hook:
        # It names no subfolder, so it is a slip unless it names a module.
        find_site(model.net, settings.hookpoint, "explainer.hookpoint")
    return _settled(found, settings, model, partial(_site_of_files, found.origin, files, settings, model.net))


def adopt_sae(sae: Any, settings: Autoencoding, model: PromptedModel, code: str = "") -> LocatedSae:
    """An object of the user's with `encode` and `decode`. `code` is the digest of the code that made it."""
    if not (hasattr(sae, "encode") and hasattr(sae, "decode")):
        raise JobError(f"explainer.source: an SAE has `encode` and `decode`, and this {type(sae).__name__} doesn't.")
    digest = fingerprint(sae, code)
    autoencoder: Autoencoder
    if saelens_objects.is_its_object(sae):
        origin, autoencoder = saelens_objects.from_object(sae)
    elif sparsify.is_its_object(sae):
        origin, autoencoder = sparsify.from_object(sae)
    else:
        origin, autoencoder = UNKNOWN, Foreign(sae)

    found = FoundSae(origin, lambda: autoencoder, digest)
    located = _settled(found, settings, model, partial(_hookpoint_as_site, origin, settings, model.net))
    if origin is UNKNOWN:  # Nothing is written out for it, so that its id covers only what the job says.
        return located._replace(settings=replace(located.settings, center=settings.center))
    return located


def _settled(
    found: FoundSae, settings: Autoencoding, model: PromptedModel, own_site: Callable[[], str | None]
) -> LocatedSae:
    """Whatever the job leaves open is as in the SAE's training."""
    origin = found.origin
    notes = [] if settings.allow_other_model else _check_model(origin, model.name)
    module = settings.module or own_site()
    if not module:
        raise JobError("explainer.hookpoint: name the module whose output the SAE takes, such as `layers.8`.")
    _check_width(origin, model.net, module, "explainer.module" if settings.module else "explainer.hookpoint")

    settings = replace(settings, revision=found.revision, module=module)
    if settings.prepend_bos is None and not settings.chat_template:
        settings = replace(settings, prepend_bos=origin.prepend_bos)
    if settings.center is None:
        settings = replace(settings, center=expects_centring(origin, model.net))
    return LocatedSae(settings, partial(_load, found.load, settings.center), found.digest, origin.n_bytes, notes)


def _site_of_files(origin: Origin, files: SaeFiles, settings: Autoencoding, net: "PreTrainedModel") -> str | None:
    """The one that the SAE was trained on, or else the one that its folder is named after."""
    if files.subfolder:
        return site_name(origin, net) or settings.hookpoint
    folder_name = files.folder_with(CONFIG_FILE).name
    if origin.hook is None and folder_name in dict(net.base_model.named_modules()):
        origin = replace(origin, hook=folder_name)
    return _hookpoint_as_site(origin, settings, net) or folder_name


def _hookpoint_as_site(origin: Origin, settings: Autoencoding, net: "PreTrainedModel") -> str | None:
    """The hookpoint didn't choose the SAE, so the job must mean it as the module."""
    trained_on = site_name(origin, net)
    if not trained_on or not settings.hookpoint:
        return trained_on or settings.hookpoint
    if settings.hookpoint != origin.hook:
        key = "explainer.hookpoint"
        if find_site(net, settings.hookpoint, key) != find_site(net, trained_on, key):
            raise JobError(f"{key}: this SAE was trained on `{trained_on}`. To hook another, set `explainer.module`.")
    return trained_on


def _check_model(origin: Origin, source: str | None) -> list[str]:
    """Refuse a model of the hub that has another name than the SAE's. A folder's name proves nothing, and is noted."""
    name = (source or "").removeprefix(HUB_PREFIX)
    if not origin.models or _bare(name) in map(_bare, origin.models):
        return []
    if source and source.startswith(HUB_PREFIX):
        raise JobError(
            f"explainer.source: this SAE was made for {origin.models[0]}, and the model is {name}. "
            "If you mean that, set `explainer.allow_other_model: true`."
        )
    made_for = PurePosixPath(origin.models[0]).name
    return [f"The SAE was made for {made_for}. The model has no name on the hub, so it may be another."]


def _bare(model: str) -> str:
    """A model's name without its owner, as copies and renamed repositories share it."""
    return PurePosixPath(model).name.lower().removeprefix("meta-").removesuffix("-hf")


def _check_width(origin: Origin, net: "PreTrainedModel", name: str, key: str) -> None:
    """Only a whole block's width is known without running the model."""
    site = find_site(net, name, key)
    _, blocks = blocks_of(net) or ("", [])
    width = net.config.get_text_config().hidden_size if site.module in list(blocks) else origin.width
    if origin.width not in (None, width):
        raise JobError(f"explainer.source: the SAE takes width {origin.width}, and `{name}` gives {width}.")


def _load(load: Callable[[], Autoencoder], center: bool | None) -> Autoencoder:
    return load().centering() if center else load()
