"""Why a trace ended as it did, as far as the theory reaches for its SAE."""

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

    def of(self, input_id: int, trace: Trace[Activation]) -> tuple[theory.Reasons, list[DriverRow]]:
        """What the theory says of the trace and, if it diverged, the latents that drove it."""
        path = finite_part(trace.path)
        last = path[-1]
        if self.drivers is None or last.latents is None:
            return self.of_any_trace, []

        sae = self.drivers.sae
        affine = theory.AffineMap.of(sae, last.latents)
        mode = theory.leading_mode(affine) if trace.outcome == Outcome.DIVERGED else None
        reasons = theory.affine_reasons(sae, affine, last.z, mode)
        return reasons, list(self.drivers.of(input_id, path, mode.parts)) if mode else []
