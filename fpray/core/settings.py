"""How settings are declared: as plain dataclasses, which `job/` validates with pydantic."""

from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One block of a job. An unknown key is refused, and so is a number that is not finite."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    def idle_keys(self) -> dict[str, str]:
        """The keys that have no effect beside its other values, each with the words that follow "it has no effect".

        A job that changes one of them is refused.
        """
        return {}


def setting(default: Any = MISSING, *, identity: bool | Literal["if changed"] = True, **rules: Any) -> Any:
    """Declares a field with pydantic's `rules`, such as `ge=1`.

    `identity=False` keeps it out of an experiment's id: it says how to run, or where to find
    something whose content is hashed instead. `"if changed"` keeps its default out, so that adding
    the setting changes no existing id.
    """
    return field(default=default, metadata={"identity": identity, **rules})


def identity(settings: Any) -> Any:
    """Gives the settings that decide results, as nested dictionaries.

    Unset ones are left out, so that a new optional setting changes no existing id.
    """
    if isinstance(settings, list | tuple):
        return [identity(item) for item in settings]
    if not is_dataclass(settings):
        return settings
    deciding = {}
    for declared in fields(settings):
        value = getattr(settings, declared.name)
        if _is_part_of_identity(declared, value):
            deciding[declared.name] = identity(value)
    return deciding


def _is_part_of_identity(declared: Field[Any], value: Any) -> bool:
    if value is None:
        return False
    rule = declared.metadata.get("identity", True)
    if rule == "if changed":
        return value != declared.default
    return rule


@dataclass(frozen=True, kw_only=True)
class Resources(Settings):
    """What one worker reserves, and how many there may be."""

    cpus: int | None = setting(None, ge=1)
    """Cores, and so threads. By default one for a recursion; training shares all among its models."""
    gpus: float | None = setting(None, ge=0, le=1)
    """A GPU or a fraction of one. By default one if the cluster has any."""
    workers: int | None = setting(None, ge=1)
    """The most at a time. `--workers` overrides it."""
    wait: float = setting(1200.0, gt=0)
    """Seconds to wait for a node that has room for one worker, before the run fails."""
    timeout: float | None = setting(None, gt=0)
    """Seconds after which a shard counts as hung. By default 20 times the slowest so far, and 10 minutes at least."""
