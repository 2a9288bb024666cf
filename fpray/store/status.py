"""How far a run has come, and how fast it goes."""

from fpray.core.work import Record
from fpray.store.manifest import Manifest

RECENT = 5
"""The commits that a rate is taken over."""


def status(manifest: Manifest, live: bool) -> list[Record]:
    """A row for each experiment. The time left is its own, from when its turn has come."""
    rows = []
    for key, entry in manifest.experiments.items():
        done, recent = manifest.done(key), [commit for commit in manifest.of(key) if commit.ranges][-RECENT:]
        seconds = sum(commit.seconds for commit in recent)
        rate = sum(commit.inputs for commit in recent) / seconds if seconds else None
        unfinished = ("running" if done else "waiting") if live else ("stopped" if done else "not started")
        rows.append(
            {
                "experiment": key,
                "name": entry.name,
                "state": "finished" if done == entry.inputs else unfinished,
                "inputs": entry.inputs,
                "done": done,
                "errors": manifest.errors(key),
                "inputs_per_second": rate,
                "seconds_left": round((entry.inputs - done) / rate) if rate and done < entry.inputs else None,
            }
        )
    return rows
