"""The kinds of explainer. A family is a folder and a line here, and is imported only when asked for."""

from importlib import import_module

from fpray.families.base import Family

FAMILIES = {
    "features": "fpray.families.features",
    "prototypes": "fpray.families.prototypes",
    "sae": "fpray.families.sae",
    "rules": "fpray.families.rules",
    "rationales": "fpray.families.rationales",
}


def family(kind: str) -> Family:
    return import_module(FAMILIES[kind]).FAMILY
