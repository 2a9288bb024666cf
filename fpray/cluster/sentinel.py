"""A small process that outlives the driver, to say why that ended and to clear up after it.

Once the raylet is dead, Ray ends the driver at its next use of the object store: at once, in silence, and from code
that Python has no hook in. This file is run by its path, and so imports nothing of fpray.
"""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def standing_by(last_words: str, processes: Iterable[psutil.Process]) -> Iterator[None]:
    """If this process dies within the block, the words go to standard error, and those processes are killed."""
    births = {}
    for process in processes:
        with suppress(psutil.Error):
            births[process.pid] = process.create_time()
    command = [sys.executable, "-P", __file__, last_words, json.dumps(births)]
    # In a session of its own, which Ctrl-C doesn't reach.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as sentinel:
        try:
            yield
        finally:
            sentinel.kill()


def _outlive_the_driver(last_words: str, births: dict[str, float]) -> None:
    sys.stdin.read()  # The driver writes nothing, and the pipe closes as it dies.
    with suppress(OSError):
        print(last_words, file=sys.stderr, flush=True)
    for pid, born_at in births.items():
        with suppress(psutil.Error):
            process = psutil.Process(int(pid))
            if process.create_time() == born_at:  # Otherwise the id has gone to another process.
                process.kill()


if __name__ == "__main__":
    _outlive_the_driver(sys.argv[1], json.loads(sys.argv[2]))
