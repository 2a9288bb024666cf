"""Why a trace ended as it did, as far as the theory reaches for its SAE."""

from collections.abc import Mapping

from torch import Tensor

from fpray.families.sae import theory
from fpray.families.sae.autoencoder import Autoencoder, Sae
from fpray.families.sae.drivers import Drivers
from fpray.families.sae.rows import DriverRow
from fpray.families.sae.system import Activation, finite_part
from fpray.models.language.patching import Passage, Patching
from fpray.recursion.loop import Outcome, Trace


class Causes:
    """For one SAE. `activations` are ordinary ones, and `probe` is the tokens of a plain sentence."""

    def __init__(
        self, sae: Autoencoder, patcher: Patching, activations: Tensor, probe: list[int], is_rescaled: bool
    ) -> None:
        self.of_any_trace = theory.Reasons()
        self.drivers: Drivers | None = None
        """Only an SAE that is affine on each active set has them."""
        if is_rescaled:
            return
        if not isinstance(sae, Sae):
            self.of_any_trace = theory.linear_reasons(sae, activations)
        elif sae.normalize == "none":
            # The sentence's full stop may be a sink, and its middle is a word.
            (reading,) = patcher.read_along([Passage(probe, [len(probe) // 2])])
            self.drivers = Drivers(sae, patcher, reading)

    def reasons(self, trace: Trace[Activation]) -> theory.Reasons:
        """What the theory says of the trace."""
        last = finite_part(trace.path)[-1]
        if self.drivers is None or last.latents is None:
            return self.of_any_trace
        sae = self.drivers.sae
        affine = theory.AffineMap.of(sae, last.latents)
        return theory.affine_reasons(sae, affine, last.z, has_diverged=trace.outcome == Outcome.DIVERGED)

    def driver_rows(self, traces: Mapping[int, Trace[Activation]]) -> list[DriverRow]:
        """For those that diverged of these traces, which are given by their inputs' ids."""
        paths = {key: finite_part(trace.path) for key, trace in traces.items() if trace.outcome == Outcome.DIVERGED}
        return list(self.drivers.of(paths)) if self.drivers else []
