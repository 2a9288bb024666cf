"""A features job's `verdict` block."""

from dataclasses import dataclass

from fpray.families.features.verdict.truth.settings import Truth
from fpray.families.settings import LiftSettings


@dataclass(frozen=True, kw_only=True)
class Verdict(LiftSettings):
    """What is measured of the explanations, and on how many inputs."""

    truth: Truth | None = None
    """What the explanations should find, where the user knows it."""
    curves: bool = False
    """Also take the sample's deletion and insertion curves."""
