"""The actor beside the driver. It reads the shards, and is the workers' way to reach the driver's machine."""

from collections.abc import Callable

from fpray.cluster.pickling import Pickled
from fpray.cluster.reading import OpenSource, StoreAccess
from fpray.cluster.retry import Incident
from fpray.core.uris import PATIENCE_SECONDS, patiently
from fpray.core.work import InputRow


class ReaderActor:
    """Cuts sources into shards.

    It also keeps what a worker can't return to the driver: that it has begun, or why it is about to die.
    """

    def __init__(self) -> None:
        self.source = OpenSource()
        self.notes: dict[tuple[str, int | None], Incident] = {}
        self.begun = False

    def read(self, key: str, source: Pickled, ids: range, access: StoreAccess) -> list[InputRow]:
        """The rows of one shard. `access` comes with every call, as Ray would keep the constructor's on the head."""
        access.adopt()
        # The driver has read all of it once, so a failure here is the store's, and may pass.
        return patiently(lambda: self.source.read(key, source, ids), "The data", PATIENCE_SECONDS)

    def fetch(self, read: Callable[[], bytes]) -> bytes:
        """Some bytes from the driver's disk."""
        return read()

    def mark_begun(self) -> None:
        """A worker has been given room on the cluster."""
        self.begun = True

    def has_begun(self) -> bool:
        """Whether any worker has."""
        return self.begun

    def leave_note(self, key: str, first_id: int | None, incident: Incident) -> None:
        """A worker is about to end itself, in the shard that starts at `first_id`. With None, it was setting up."""
        self.notes[key, first_id] = incident

    def take_note(self, key: str, first_id: int) -> Incident | None:
        """The note that explains the failure of this shard, if a worker has left one."""
        set_up_note = self.notes.pop((key, None), None)
        shard_note = self.notes.pop((key, first_id), None)
        return set_up_note or shard_note
