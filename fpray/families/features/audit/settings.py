"""A job's `audit` block."""

from dataclasses import dataclass
from typing import Literal

from fpray.core.settings import Settings, setting
from fpray.families.features.settings import FeaturesJob
from fpray.families.settings import Job

FEWEST = 30
"""With fewer inputs than this, an audit gives a message and no number."""


@dataclass(frozen=True, kw_only=True)
class Audit(Settings):
    """What is measured, and on how many inputs at a time."""

    layers: tuple[str, ...] | None = None
    """Modules, by name, beside the input and the logits. By default up to three that feed a layer with weights."""
    block: int | None = setting(None, ge=2 * FEWEST)
    """The most inputs that are compared with one another. By default 2,000, and fewer where they are large."""
    neighbours: int = setting(3, ge=1, le=FEWEST - 1)
    """How many nearest inputs each is paired with, in every explanation and layer."""
    twins: float = setting(0.25, ge=0, le=1)
    """The share of the inputs that are explained once more, with a little noise."""
    directions: int = setting(10, ge=0, le=1000)
    """How many outputs of a layer, or random mixtures of them, its Jacobian is taken of. 0 takes none."""


@dataclass(frozen=True, kw_only=True)
class AuditJob(FeaturesJob):
    """A features job with an `audit` block."""

    audit: Audit = setting(identity=False)
    """The recursion is the same with and without it, so a finished run can be audited where it lies."""


@dataclass(frozen=True, kw_only=True)
class AuditStage(Job):
    """What decides the results of one stage of an audit."""

    follows: str
    """The id of the experiment that is audited."""
    stage: Literal["twins", "audit"]
    audit: Audit
