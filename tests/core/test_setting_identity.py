"""Which settings are part of an experiment's id."""

from dataclasses import dataclass

from fpray.core.settings import Settings, identity, setting


@dataclass(frozen=True, kw_only=True)
class Inner(Settings):
    always: int = 0
    optional: int | None = None
    never: int = setting(1, identity=False)
    if_changed: int = setting(2, identity="if changed")


@dataclass(frozen=True, kw_only=True)
class Outer(Settings):
    blocks: tuple[Inner, ...]


def test_only_what_decides_results_is_kept_at_every_depth():
    settings = Outer(blocks=(Inner(), Inner(optional=0, never=5, if_changed=3)))
    assert identity(settings) == {"blocks": [{"always": 0}, {"always": 0, "optional": 0, "if_changed": 3}]}
