"""The rows that an SAE experiment writes."""

from dataclasses import dataclass

from fpray.core.rows import Integers, Numbers, Row, everywhere
from fpray.core.work import Record
from fpray.recursion.rows import StepRow, TraceRow

MOST_SOLVED = 512
"""The map on a set of more latents is not written out, as that would take minutes a shard. So it has no closed form."""
CLOSED_FORM = ("closed_form_norm", "closed_form_distance", "closed_form_keeps_set", "contraction_radius")


@dataclass(kw_only=True)
class SaeTrace(TraceRow):
    """The recursion on one activation: a prompt's, or that of one token of a corpus."""

    size: int | None = None
    """The active latents at step 1. `final_size` counts those at the last step."""
    prompt: str | None = None
    """The input, or in a corpus the 32 tokens up to it. The data's `answer` and `category` follow at the end."""
    token: str | None = None
    """The unpatched model's top token."""
    final_token: str | None = None
    """The top token at the last step."""
    prediction_break_step: int | None = None
    """The first step with another top token."""
    support_repeat_step: int | None = None
    """The first step whose latents are those of the step before, which is where the paper stops. It can be the
    application that closed the trace, one past `n_steps`."""
    norm: float | None = None
    """The activation's norm."""
    final_norm: float | None = None
    """The last state's norm."""
    first_change: float | None = None
    """Step 1's `relative_change`."""
    first_kl: float | None = everywhere(default=None)
    """Step 1's `kl`."""
    answer_is_token: bool | None = None
    """Some single token spells the answer. Any other is ranked by its first, and is `unspellable` in `table2`."""
    spectral_radius: float | None = None
    """The affine map's growth for each step in the long run, *if* the active set stays. Below 1 it is no proof of
    convergence, as the set may change."""
    closed_form_norm: float | None = None
    """The norm of the affine map's fixed point. It is NULL when the radius is within 1e-5 of 1, and on a set of more
    than 512 latents."""
    closed_form_distance: float | None = None
    """How far the last state is from that point."""
    closed_form_keeps_set: bool | None = None
    """That point selects this very set, so it is a true fixed point of the SAE. With a radius below 1 it attracts its
    neighbourhood."""
    contraction_radius: float | None = None
    """Within this distance of that point the set can't change, and every step comes closer. It is a lower bound, and
    NULL where the map stretches some direction, and for groupmax."""
    linear_verdict: str | None = None
    """For an SAE that tests as affine, from the eigenvalues of the whole map: `contracts` (every start converges),
    `expands` (almost every start diverges), `neutral` (the largest eigenvalues are 1) or `rotates` (they have size 1,
    but not all of them are 1)."""
    final_sketch: Numbers | None = None
    """The last state, or a cycle's centre, projected to 128 dimensions for `attractors`."""
    text_row: int | None = everywhere(default=None)
    """In a corpus, the position of the token's text in its source."""

    @classmethod
    def left_out_of(cls, cells: Record) -> tuple[str, ...]:
        if (cells["final_size"] or 0) <= MOST_SOLVED:
            return ()
        return tuple(column for column in ("spectral_radius", *CLOSED_FORM) if cells[column] is None)


@dataclass(kw_only=True)
class SaeStep(StepRow):
    """One activation, and what the language model predicts with it patched in."""

    state = ("latents",)
    bulky = ("latents", "latent_values", "top_probabilities")

    prediction: int | None = None
    """The id of the top token."""
    size: int | None = None
    """How many latents are active."""
    jaccard_first: float | None = None
    """The overlap of the active latents with step 1's."""
    norm: float | None = everywhere(default=None)
    """The vector's norm."""
    kl: float | None = everywhere(default=None)
    """KL(unpatched ‖ this step), in nats."""
    latents: Integers | None = everywhere(default=None)
    """The active latents of the code that decoded to this state. Step 0 has none. It is NULL where they are more
    than `explainer.stored_latents`."""
    relative_change: float | None = None
    """The distance from the state before, over that state's norm."""
    latent_values: Numbers | None = None
    """The values of the active latents."""
    token: str | None = None
    """The top token."""
    top_tokens: list[str] | None = None
    """The five likeliest tokens."""
    top_probabilities: list[float] | None = None
    """Their probabilities over the whole vocabulary."""
    kl_final: float | None = None
    """KL(final step ‖ this step), in nats."""
    answer_rank: int | None = None
    """Where the data's answer stands among the tokens, from 1 for the likeliest."""

    @classmethod
    def left_out_of(cls, cells: Record) -> tuple[str, ...]:
        has_too_many = cells["size"] is not None and cells["latents"] is None
        return ("latents", "latent_values") if has_too_many else ()


@dataclass(kw_only=True)
class DriverRow(Row):
    """One of the 20 latents that have the largest parts in one diverged trace."""

    table = "drivers"
    in_every_run = True
    replayed_by = "latent"

    input_id: int
    """The input whose trace diverged."""
    latent: int
    """The latent's number."""
    part: float
    """Its part in the eigenvector along which the trace escapes. Make the latent 1% weaker, and `growth` falls by
    `part` times 1%."""
    entry_step: int
    """The step from which it stays active. That can lie beyond `n_steps`."""
    growth: float
    """That eigenvector's eigenvalue: the factor by which the norm grows at each step in the end."""
    promoted_tokens: list[str] | None = None
    """The five that its direction favours most."""


@dataclass(kw_only=True)
class SinkRow(Row):
    """An input whose token is an attention sink."""

    table = "sinks"
    in_every_run = True
    replayed_by = "input_id"

    input_id: int
    """The prompt that was traced all the same, or the token of a corpus that was left out."""
