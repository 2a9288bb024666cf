"""What `evaluation` stores."""

from dataclasses import dataclass

from fpray.core.rows import Numbers, Row


@dataclass(kw_only=True)
class EvaluationRow(Row):
    """One text, with the SAE applied `step` times at every token that is no sink. Sums are over those tokens."""

    table = "evaluations"
    in_every_run = True
    replayed_by = "step"
    bulky = ("mean_activation",)

    input_id: int
    """The prompt, or in a corpus the last input of the text or window."""
    step: int | None = None
    """From 0, for the model's own activations."""
    sample: int | None = None
    """How many texts the experiment's sample has. It gets its figures when they all have their rows."""
    n_tokens: int | None = None
    """The tokens that are no sinks."""
    n_active: int | None = None
    """The sum of their numbers of active latents."""
    squared_error: float | None = None
    """The sum of their squared distances from the model's own activations. It is NULL after an overflow."""
    loss: float | None = None
    """The sum of the cross-entropies of their next tokens, in nats. It is NULL after an overflow, and on vLLM."""
    zeroed_loss: float | None = None
    """At step 0: `loss` with zeros in their place."""
    mean_activation: Numbers | None = None
    """At step 0: the mean of their activations."""
    squared_deviation: float | None = None
    """At step 0: the sum of their squared distances from that mean."""
    error: str | None = None
    """Why the text could not be evaluated."""
