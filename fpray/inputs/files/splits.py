"""Which split a file or a folder belongs to, as its name tells. Where the names leave a doubt, the job must say."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from fpray.core.errors import JobError
from fpray.inputs.files.listing import Files
from fpray.inputs.settings import Data

SPLIT_OF_WORD = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "validation"),
}
LETTERS_THEN_NUMBER = re.compile(r"[xy]?([a-z]+?)(?:set|data)?\d*")
"""As in `train2017`, `xtrain` and `testset`."""
BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
NUMBER_OR_HASH = re.compile(r"[0-9a-f]{8,}|\d+")
NAMES_OF_OTHER_SPLITS = ("dev", "eval")
"""Alone each is the validation split. Beside another, it may be a further one."""


def files_of_split(files: Files, data: Data, default_split: str) -> Files:
    """The files of the split that the job asks for. Unasked, those of a plain set of splits, or else all."""
    splits_by_path = {path: _splits(path) for path in files}
    sorts = {frozenset(splits) for splits in splits_by_path.values()}
    if data.split == "all":
        return files
    validating = {path: set(_words(path)) for path in files if splits_by_path[path] == {"validation"}}
    spellings = {frozenset(words.intersection(NAMES_OF_OTHER_SPLITS)): path for path, words in validating.items()}
    if len(spellings) > 1 and (data.split == "validation" or len(sorts) == 1):
        raise _doubt(spellings.values())
    if not data.split and len(sorts) == 1:
        return files

    are_plain_splits = all(len(sort) == 1 for sort in sorts) and len({_stem(path) for path in files}) == 1
    if not data.split and not are_plain_splits:
        one_of_each_sort = {frozenset(splits): path for path, splits in splits_by_path.items()}
        raise _doubt(one_of_each_sort.values())

    split = data.split or default_split
    chosen = {path: file for path, file in files.items() if splits_by_path[path] == {split}}
    if not chosen:
        named = sorted({split for sort in sorts if len(sort) == 1 for split in sort})
        raise JobError(
            f"data.split: no file of {data.source} is named for `{split}`. Choose from: {', '.join([*named, 'all'])}."
        )
    return chosen


def _doubt(paths: Iterable[PurePath]) -> JobError:
    return JobError(
        f"data.source: {' and '.join(map(str, paths))} may be different splits, or parts of one table. "
        "Name the files that you mean, or take them all with `data.split: all`."
    )


def are_splits(folders: set[str]) -> bool:
    """Are these folders named for a training split and at least one other?"""
    splits = {SPLIT_OF_WORD.get(folder.lower()) for folder in folders} - {None}
    return "train" in splits and len(splits) > 1


def is_of_split(name: str, split: str) -> bool:
    """Does a word of this name stand for the split?"""
    return split in _splits(PurePath(name))


def _words(path: PurePath) -> list[str]:
    return [word.lower() for word in BETWEEN_WORDS.split(str(path))]


def _split_of(word: str) -> str | None:
    match = LETTERS_THEN_NUMBER.fullmatch(word)
    return SPLIT_OF_WORD.get(match[1] if match else word)


def _splits(path: PurePath) -> set[str]:
    return {split for word in _words(path) if (split := _split_of(word))}


def _stem(path: PurePath) -> frozenset[str]:
    """The words of a path that name neither its split nor its number among the files."""
    return frozenset(NUMBER_OR_HASH.sub("", word) for word in _words(path) if not _split_of(word)) - {"", "gz"}
