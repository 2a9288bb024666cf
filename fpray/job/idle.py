"""Settings that would have no effect. They are refused, as somebody might report their use."""

from collections.abc import Mapping
from dataclasses import fields

from fpray.core.errors import JobError
from fpray.core.settings import Settings

IDLE_IN_TRAINING = {"resources.timeout": "on training, which takes as long as it needs"}
IDLE_IN_TRACE = {
    "resources": "in `trace`, which starts no workers",
    "max_errors": "in `trace`, which returns every error as a row",
    "data.split": "in `trace`, which reads no files",
    "data.encoding": "in `trace`, which reads no files",
    "data.sheet": "in `trace`, which reads no files",
}


def refuse_idle_keys(block: Settings, prefix: str = "") -> None:
    """Refuse the keys that this block, or one within it, says are idle, unless they are at their defaults."""
    for key, reason in block.idle_keys().items():
        if _is_changed(block, key):
            raise JobError(
                f"{prefix}{key}: it has no effect {reason}. Leave this key out. "
                "In a sweep, give it to the right ones under `cases`."
            )
    for name, value in vars(block).items():
        for inner in value if isinstance(value, tuple) else (value,):
            if isinstance(inner, Settings):
                refuse_idle_keys(inner, f"{prefix}{name}.")


def refuse_changed(job: Settings, reasons: Mapping[str, str]) -> None:
    """Refuse these dotted keys, unless they are at their defaults."""
    for key, reason in reasons.items():
        if _is_changed(job, key):
            raise JobError(f"{key}: it has no effect {reason}. Leave this key out.")


def _is_changed(block: Settings, key: str) -> bool:
    name, _, rest = key.partition(".")
    value = getattr(block, name)
    if rest:
        return value is not None and _is_changed(value, rest)
    (default,) = (declared.default for declared in fields(block) if declared.name == name)
    return bool(value != default)
