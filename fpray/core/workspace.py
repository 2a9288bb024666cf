"""What the experiments of one job share while they are planned."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Workspace:
    """The job's folder, and whatever has been opened already, so that a sweep opens its data and model once."""

    folder: Path = field(default_factory=Path.cwd)
    """Where relative paths start."""
    made: dict[Hashable, Any] = field(default_factory=dict)
    held_truth: Any = None
    """Each input's truth, where the caller of `trace` holds that. It is too large to be a setting."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when this key was first asked for."""
        if key not in self.made:
            self.made[key] = make()
        return self.made[key]
