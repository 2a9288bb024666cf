"""Putting something in the place of another object's attribute, for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def swapped(owner: object, name: str, stand_in: object) -> Iterator[None]:
    """Within the block, `owner.name` is `stand_in`. An attribute that isn't there is an error."""
    original = getattr(owner, name)
    was_inherited = name not in vars(owner)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        if was_inherited:
            delattr(owner, name)
        # A torch module keeps its parameters and children outside `vars`, so deleting may leave nothing to inherit.
        if not was_inherited or not hasattr(owner, name):
            setattr(owner, name, original)
