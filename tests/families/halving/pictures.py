"""The number at each step."""

from fpray.families.pictures import Figure, Frame, Pictures
from fpray.families.picturing import film


def example(queries, stored):
    yield Figure("", film(stored, lambda step: Frame([(f"down to {step['number']}", "")])))


def overview(queries, experiments):
    yield queries.named("odd-parts", "Where the numbers end")


PICTURES = Pictures(example=example, overview=overview)
