"""With this folder on PYTHONPATH, each of Ray's workers has the second device for its GPU."""

import sys
from pathlib import Path

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv[:3]):
    sys.path.append(str(Path(__file__).parents[1]))
    import second_device  # noqa: F401
