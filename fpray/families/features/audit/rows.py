"""What an audit stores. Every row is filed under the audited experiment, and `sql/_views.sql` makes views of them."""

from dataclasses import dataclass

from fpray.core.rows import Mask, Row

EXPLANATIONS = ("first", "final")


@dataclass(kw_only=True)
class AuditRow(Row):
    """Any run has the audit's tables, so that its queries can say that there is no audit yet."""

    in_every_run = True


@dataclass(kw_only=True)
class TwinRow(AuditRow):
    """An input with a little noise, and its explanations."""

    table = "audit_twins"

    input_id: int
    """The input that it is a twin of."""
    noise: float | None = None
    """The noise's standard deviation, in pixel values or in each column's own."""
    prediction: int | None = None
    """The model's class for the twin."""
    outcome: str | None = None
    """How its recursion ended."""
    first_mask: Mask | None = None
    """Its first explanation."""
    final_mask: Mask | None = None
    """Its last explanation."""
    error: str | None = None
    """Why it has no explanations."""


@dataclass(kw_only=True)
class LayerRow(AuditRow):
    """One of the representations that are audited."""

    table = "audit_layers"

    layer: str
    """Its name."""
    depth: int
    """Its place among them, from 0 for the input."""
    width: int
    """How many numbers it has for an input."""
    jacobian: str | None
    """`exact`, `estimate`, or NULL where none is taken."""
    lipschitz: float | None = None
    """An upper bound on how far the stretch from the layer before can pull two inputs apart."""
    unbounded: str | None = None
    """Why there is no such bound."""


@dataclass(kw_only=True)
class BlockRow(AuditRow):
    """A random sample of the inputs, which are compared with one another."""

    table = "audit_blocks"

    block: int
    """Its number."""
    inputs: int
    """How many of its inputs can be used."""
    left_out: int
    """How many are errors, or lack a value."""
    twins: int
    """How many of them have a twin."""
    pairs: int | None = None
    """How many pairs were measured."""
    refusal: str | None = None
    """Why nothing was measured."""


@dataclass(kw_only=True)
class PairRow(AuditRow):
    """A block's worst pair in one cell of a curve's grid."""

    table = "audit_pairs"

    block: int
    """The block's number."""
    explanation: str
    """`first` or `final`."""
    layer: str
    """The layer's name."""
    curve: str
    """`beta`, `gamma` or `second order`."""
    epsilon: float
    """The cell's upper end: in the explanations' distance for `beta`, and otherwise in the layer's."""
    epsilon1: float | None
    """For `second order`: its upper end in the Jacobians' distance."""
    pairs: int
    """How many pairs fall in the cell."""
    distance: float
    """The worst pair's own distance, which is at most `epsilon`."""
    value: float
    """Its distance on the other side."""
    input_id: int
    """One of its inputs."""
    other_id: int
    """The other."""
    twin: bool
    """The other is that input's twin."""


@dataclass(kw_only=True)
class ScaleRow(AuditRow):
    """Definition 3 at one point, in a block."""

    table = "audit_scales"

    block: int
    """The block's number."""
    explanation: str
    """`first` or `final`."""
    layer: str
    """The layer's name."""
    typical_g: float
    """The median distance between the explanations of random pairs."""
    typical_f: float
    """The same in the layer."""
    beta: float | None
    """The farthest apart in the layer that two inputs with near explanations are, in typical distances."""
    beta_pairs: int
    """How many pairs have near explanations: within half the typical distance."""
    gamma: float | None
    """The farthest apart that the explanations of two inputs are that are near in the layer, in typical distances."""
    gamma_pairs: int
    """How many pairs are near in the layer."""


@dataclass(kw_only=True)
class SlopeRow(AuditRow):
    """A block's steepest pair for Theorem 3."""

    table = "audit_slopes"

    block: int
    """The block's number."""
    layer: str
    """The layer's name."""
    same_class: bool
    """It is the steepest of the pairs within a class, or else of those across classes."""
    pairs: int
    """How many such pairs there are."""
    slope: float
    """The change of the predicted logit's gradient, over that in the layer plus that in its Jacobian."""
    input_id: int
    """One of its inputs."""
    other_id: int
    """The other."""
    twin: bool
    """The other is that input's twin."""


@dataclass(kw_only=True)
class ProbeRow(AuditRow):
    """The probe that a block chose for one way of showing its inputs."""

    table = "audit_probes"

    block: int
    """The block's number."""
    explanation: str
    """`first` or `final`."""
    shown: str
    """`explanation`, `remainder`, `random_mask` or `input`."""
    probe: str
    """The kind of probe that did best."""
    trained_on: int
    """How many inputs it learnt from."""


@dataclass(kw_only=True)
class GuessRow(AuditRow):
    """What the probes make of one held-out input."""

    table = "audit_guesses"

    block: int
    """The block's number."""
    explanation: str
    """`first` or `final`."""
    input_id: int
    """The input."""
    prediction: int
    """The model's class, which the probes try to guess."""
    from_explanation: int
    """The guess from what the explanation keeps."""
    from_remainder: int
    """The guess from what it leaves out."""
    from_random_mask: int
    """The guess from a random mask of its size."""
    from_input: int
    """The guess from the whole input."""


MEASURED_ROWS = (LayerRow, BlockRow, PairRow, ScaleRow, SlopeRow, ProbeRow, GuessRow)
AUDIT_ROWS = (TwinRow, *MEASURED_ROWS)
