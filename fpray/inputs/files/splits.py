"""Which split a file or a folder belongs to, as its name tells."""

import re
from pathlib import PurePath

from fpray.core.errors import JobError
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import Files
from fpray.inputs.settings import Data

SPLIT_NAMES = {"train": {"train"}, "test": {"test"}, "validation": {"val", "valid", "validation"}}
"""What people call each split."""
MNIST_TEST_FILES = "t10k"


def files_of_split(files: Files, data: Data, default_split: str) -> list[File]:
    """Chooses one split's files, where their names show several splits or the job asks for one. Otherwise, all."""
    files_by_split = _files_by_split(files)
    if len(files_by_split) <= 1 and not data.split:
        return list(files.values())
    split = data.split or default_split
    if split not in files_by_split:
        fix = f"Choose from: {', '.join(files_by_split)}." if files_by_split else "Leave this key out."
        raise JobError(f"data.split: no file of {data.source} is named for `{split}`. {fix}")
    return files_by_split[split]


def are_splits(folders: set[str]) -> bool:
    """Are these folders named for a training split and at least one other?"""
    splits = {split for split, names in SPLIT_NAMES.items() if folders & names}
    return "train" in splits and len(splits) > 1


def _files_by_split(files: Files) -> dict[str, list[File]]:
    words = {path: _words(path) for path in files}
    files_by_split = {}
    for split, names in SPLIT_NAMES.items():
        if named_files := [file for path, file in files.items() if words[path] & names]:
            files_by_split[split] = named_files
    return files_by_split


def _words(path: PurePath) -> set[str]:
    words = set(re.split(r"[\W_]+", str(path).lower()))
    if MNIST_TEST_FILES in words:
        words.add("test")
    return words
