"""How far a run has come, and how fast it goes."""

from fpray.core.work import Record
from fpray.store.manifest import Commit, Manifest

RECENT_COMMITS = 5
"""The commits that a rate is taken over."""


def status(manifest: Manifest, live: bool) -> list[Record]:
    """A row for each experiment. `live` says whether a driver is at work on the run."""
    return [_experiment_status(manifest, key, live) for key in manifest.experiments if _is_listed(manifest, key)]


def _is_listed(manifest: Manifest, key: str) -> bool:
    """A measurement is listed only if it has errors, or while it is all that its experiment lacks."""
    facts = manifest.experiments[key].facts
    if not facts.is_measurement or manifest.errors(key):
        return True
    assert facts.follows is not None
    return bool(manifest.missing(key)) and not manifest.missing(facts.follows)


def _experiment_status(manifest: Manifest, key: str, live: bool) -> Record:
    entry = manifest.experiments[key]
    done = manifest.done(key)
    rate = _inputs_per_second(manifest.of(key))
    seconds_left = None
    if rate and done < entry.inputs:
        # The experiment's own time, from when its turn has come.
        seconds_left = round((entry.inputs - done) / rate)
    return {
        "experiment": key,
        "name": entry.name,
        "state": _state(done, entry.inputs, live),
        "inputs": entry.inputs,
        "done": done,
        "errors": manifest.errors(key),
        "inputs_per_second": rate,
        "seconds_left": seconds_left,
    }


def _state(done: int, inputs: int, live: bool) -> str:
    if done == inputs:
        return "finished"
    if live:
        return "running" if done else "waiting"
    return "stopped" if done else "not started"


def _inputs_per_second(commits: list[Commit]) -> float | None:
    with_inputs = [commit for commit in commits if commit.ranges]
    recent = with_inputs[-RECENT_COMMITS:]
    seconds = sum(commit.seconds for commit in recent)
    if not seconds:
        return None
    return sum(commit.inputs for commit in recent) / seconds
