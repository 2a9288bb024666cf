"""A features job's `verdict` block."""

from dataclasses import dataclass

from fpray.families.settings import LiftSettings


@dataclass(frozen=True, kw_only=True)
class Verdict(LiftSettings):
    """What is measured of the explanations, and on how many inputs."""
