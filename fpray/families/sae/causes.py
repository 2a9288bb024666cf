"""Why a trace ended as it did, as far as the theory reaches for its SAE."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fpray.families.sae.autoencoder import Autoencoder, Sae
from fpray.families.sae.drivers import add_promoted_tokens, drivers
from fpray.families.sae.escape import escapes
from fpray.families.sae.linearity import linear_reasons
from fpray.families.sae.rows import DriverRow
from fpray.families.sae.states import Activation, last_finite
from fpray.families.sae.system import Reconstructing
from fpray.families.sae.theory import Reasons, affine_reasons
from fpray.models.language.patching import Passage, Patching
from fpray.recursion.loop import Outcome, Trace


class Causes:
    """For one SAE. `activations` are ordinary ones, and `probe` is the tokens of a plain sentence."""

    def __init__(
        self, sae: Autoencoder, patcher: Patching, activations: Tensor, probe: list[int], is_rescaled: bool
    ) -> None:
        self.patcher = patcher
        self.of_any_trace = Reasons()
        self.sae: Sae | None = None
        """The SAE, if it is affine on each active set."""
        if is_rescaled:
            return
        if not isinstance(sae, Sae):
            self.of_any_trace = linear_reasons(sae, activations)
        elif sae.normalize == "none":
            self.sae = sae
            # The sentence's full stop may be a sink, and its middle is a word.
            (self.reading,) = patcher.read_along([Passage(probe, [len(probe) // 2])])

    def reasons(self, system: Reconstructing, traces: Sequence[Trace[Activation]]) -> list[Reasons]:
        """What the theory says of each of the system's traces."""
        all_reasons = [self.of_any_trace] * len(traces)
        lasts = [last_finite(trace.path) for trace in traces]
        coded = [row for row, last in enumerate(lasts) if last.step > 0]
        if self.sae is None or not coded:
            return all_reasons
        sets = system.last_sets[torch.tensor(coded, device=system.device)]
        vectors = system.history.at([lasts[row] for row in coded])
        for row, reasons in zip(coded, affine_reasons(self.sae, sets, vectors), strict=True):
            all_reasons[row] = reasons
        return all_reasons

    def driver_rows(
        self, system: Reconstructing, traces: Sequence[Trace[Activation]], rows: Sequence[int], input_ids: Sequence[int]
    ) -> list[DriverRow]:
        """For those of these rows that diverged. `input_ids` has one for each trace."""
        diverged = [row for row in rows if traces[row].outcome == Outcome.DIVERGED]
        if self.sae is None or not diverged:
            return []
        found = drivers(self.sae, escapes(self.sae, system, traces, diverged), input_ids)
        add_promoted_tokens(found, self.sae, self.patcher, self.reading)
        return found
