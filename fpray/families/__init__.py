"""The kinds of explainer. A family is a folder and a line here, and nothing outside this package names one."""

from importlib import import_module

from fpray.families.family import Family

FAMILIES = {
    "features": "fpray.families.features",
    "prototypes": "fpray.families.prototypes",
    "sae": "fpray.families.sae",
    "rules": "fpray.families.rules",
    "rationales": "fpray.families.rationales",
}
"""Each family's package, by the `kind` that a job gives."""
DEFAULT_KIND = "features"
"""For `trace` and for training. A job to run has to name its kind."""


def family(kind: str) -> Family:
    """The family of this kind."""
    return import_module(FAMILIES[kind]).FAMILY


def all_families() -> dict[str, Family]:
    """Every family, by its kind."""
    return {kind: family(kind) for kind in FAMILIES}
