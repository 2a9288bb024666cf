"""What a job says of how images reach a network."""

from dataclasses import dataclass

from fpray.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Normalize(Settings):
    """The network receives `(image - mean) / std`. Each is one value, or one for each channel."""

    mean: tuple[float, ...] | float
    std: tuple[float, ...] | float

    def __post_init__(self) -> None:
        deviations = self.std if isinstance(self.std, tuple) else (self.std,)
        if not deviations or min(deviations) <= 0:
            raise ValueError("`std` must be above zero")
