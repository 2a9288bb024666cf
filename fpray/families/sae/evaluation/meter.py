"""From a text to its rows of `evaluations`. As in SAELens's evaluation, all its tokens are patched at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fpray.core.rows import Row
from fpray.core.work import Failure, InputRow
from fpray.families.sae.corpus import Token
from fpray.families.sae.evaluation.rows import EvaluationRow
from fpray.families.sae.scoring import largest_norm
from fpray.families.sae.system import DIVERGED_GROWTH, rescaled
from fpray.families.sae.tracer import SaeTracer


@dataclass
class Evaluator:
    """Evaluates the texts of a shard, one by one."""

    tracer: SaeTracer
    n_steps: int
    sample_size: int

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        rows: list[Row] = []
        for input_row in shard:
            input_id = input_row.columns["input_id"]
            tokens = self._tokens(input_row)
            if isinstance(tokens, Failure):
                rows.append(EvaluationRow(input_id=input_id, sample=self.sample_size, error=tokens.cause))
            else:
                rows += self._evaluate(input_id, tokens)
        return rows

    def _tokens(self, row: InputRow) -> list[int] | Failure:
        if row.columns["error"] is not None:
            return Failure("its trace is an error")
        return row.input.tokens if isinstance(row.input, Token) else self.tracer.encoder.prompt(row.input)

    @torch.no_grad()
    def _evaluate(self, input_id: int, tokens: list[int]) -> list[EvaluationRow]:
        tracer = self.tracer
        outputs = tracer.patcher.outputs([tokens])[0].float()
        is_counted = ~tracer.sinks.of_text(tokens, outputs)
        is_counted[: tracer.encoder.n_shared(tokens)] = False
        z = outputs[is_counted]
        first = EvaluationRow(input_id=input_id, step=0, sample=self.sample_size, n_tokens=len(z))
        if len(z) == 0:
            return [first]

        # What a centred SAE never sees, it isn't asked to explain.
        wanted = (z - z.mean(1, keepdim=True) if tracer.job.explainer.center else z).double()
        first.mean_activation = wanted.mean(0).cpu().numpy()
        first.squared_deviation = _finite((wanted - wanted.mean(0)).square().sum())
        rows = [first]
        states = [torch.zeros_like(z), z]
        for step, (state, n_active) in enumerate(self._steps(z), 1):
            row = EvaluationRow(input_id=input_id, step=step, sample=self.sample_size, n_tokens=len(z))
            row.n_active = int(n_active.sum())
            row.squared_error = _finite((state - wanted).square().sum())
            rows.append(row)
            states.append(state)

        first.zeroed_loss, *losses = self._losses(tokens, outputs, is_counted, torch.stack(states))
        for row, loss in zip(rows, losses, strict=True):
            row.loss = loss
        return rows

    def _steps(self, z: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's states, and how many latents each has. A token that has diverged stays as it then was."""
        first_norms = z.double().norm(dim=1)
        state = z
        n_active = torch.zeros(len(z), dtype=torch.long, device=z.device)
        for _ in range(self.n_steps):
            goes_on = (state.double().norm(dim=1) <= DIVERGED_GROWTH * first_norms) | (first_norms == 0)
            reconstruction, _, values = self.tracer.sae(state.where(goes_on[:, None], z))
            if self.tracer.job.explainer.rescale:
                reconstruction = rescaled(reconstruction, first_norms)
            state = reconstruction.where(goes_on[:, None], state)
            n_active = values.count_nonzero(1).where(goes_on, n_active)
            yield state, n_active

    def _losses(self, tokens: list[int], outputs: Tensor, is_counted: Tensor, states: Tensor) -> list[float | None]:
        """For each of these (versions, counted tokens, width), the loss of the counted tokens."""
        versions = outputs.repeat(len(states), 1, 1)
        versions[:, is_counted] = states
        losses = self.tracer.patcher.losses(tokens, versions)
        if losses is None:
            return [None] * len(states)
        is_in_range = states.double().norm(dim=2).amax(1) < largest_norm(self.tracer.lm)
        sums = losses[:, is_counted[:-1]].double().sum(1)
        return [_finite(loss) for loss in sums.where(is_in_range, torch.nan)]


def _finite(value: Tensor) -> float | None:
    return float(value) if math.isfinite(value) else None
