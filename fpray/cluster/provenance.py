"""What a result was computed on. It is recorded with the run, and is no part of an experiment's id."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from fpray.core.gpus import name_of
from fpray.core.work import Record

LIBRARIES = (
    "fpray",
    "torch",
    "numpy",
    "pillow",
    "scikit-image",
    "captum",
    "shap",
    "lime",
    "transformers",
    "timm",
    "scikit-learn",
    "sae_lens",
    "vllm",
    "ray",
)


@cache
def provenance(device: str) -> Record:
    """The name of this process's device, and the versions of the libraries that are installed."""
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return {"device": name_of(device), "versions": versions}
