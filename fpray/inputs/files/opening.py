"""From a job's `data` to the records of its table, in whichever format that is."""

import codecs
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePath
from zipfile import BadZipFile

from fpray.core.errors import JobError
from fpray.inputs.files.delimited import read_delimited
from fpray.inputs.files.joined import JoinedFiles
from fpray.inputs.files.json_records import read_json
from fpray.inputs.files.lines import read_lines
from fpray.inputs.files.listing import Files, find_files
from fpray.inputs.files.packed import Packed, TableFile
from fpray.inputs.files.splits import files_of_split
from fpray.inputs.files.workbook import read_workbook
from fpray.inputs.settings import Data

PARQUET_SUFFIXES = (".parquet", ".pq")
READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".txt": read_lines,
    ".xlsx": read_workbook,
}
DESCRIBED_BY = {PARQUET_SUFFIXES: (".json", ".txt"), (".csv", ".tsv"): (".json",)}
"""Beside tables of the first types, files of the second are about them."""
FILE_FAULTS = (ValueError, OSError, EOFError, zlib.error, BadZipFile, KeyError)


def open_records(
    data: Data, folder: Path, expected: Sequence[str], default_split: str = "test", most_rows: int | None = None
) -> JoinedFiles:
    """Opens the table that a job's `data` names. `TableFile` says what the other arguments mean."""
    tables = tables_among(find_files(data.source, folder))
    suffixes = {_suffix(path) for path in tables}
    if len(suffixes) != 1:
        known = ", ".join([*PARQUET_SUFFIXES, *READERS])
        found = f"It has {' and '.join(sorted(suffixes))}: name one file, or a glob." if suffixes else "It has none."
        raise JobError(f"data.source: this job needs a table, in files of one type ({known}). {found}")
    (suffix,) = suffixes
    refuse_other_formats_keys(data, suffix)

    files = files_of_split(tables, data, default_split)
    packed = None
    if suffix in READERS:
        names = [name.lower() for name in (*expected, *(data.columns or {}).values())]
        wanted = (suffix, names, _encoding(data), data.sheet, most_rows)
        packed = {path: _pack(TableFile(file, *wanted)) for path, file in files.items()}
    records = JoinedFiles(files, packed)
    if len(records) == 0:
        raise JobError(f"data.source: {data.source} has no rows.")
    return records


def tables_among(files: Files) -> Files:
    """Those that have the suffix of a table, other than a data set's description or licence."""
    tables = {path: file for path, file in files.items() if _suffix(path) in (*PARQUET_SUFFIXES, *READERS)}
    for path in tables:
        if path.suffix == ".gz" and path.with_suffix("") in tables:
            raise JobError(
                f"data.source: {path} may be a copy of {path.with_suffix('')}. Name the files that you mean."
            )

    suffixes = {_suffix(path) for path in tables}
    for its_suffixes, describing in DESCRIBED_BY.items():
        if suffixes.intersection(its_suffixes):
            return {path: file for path, file in tables.items() if _suffix(path) not in describing}
    return tables


def refuse_other_formats_keys(data: Data, suffix: str) -> None:
    """Refuses the keys that have no effect on files with this suffix."""
    if data.has_two_sources:  # The keys may be for the other one.
        return
    if data.sheet and suffix != ".xlsx":
        raise JobError("data.sheet: the data is no workbook. Leave this key out.")
    if data.encoding and (suffix not in READERS or suffix == ".xlsx"):
        raise JobError("data.encoding: the data is no text file. Leave this key out.")


def _suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def _encoding(data: Data) -> str:
    try:
        name = codecs.lookup(data.encoding or "utf-8").name
        "".encode(name)  # Python also has codecs that are not for text.
    except LookupError:
        raise JobError(f"data.encoding: Python knows no `{data.encoding}`. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if name == "utf-8" else name  # That drops a byte order mark.


def _pack(table: TableFile) -> Packed:
    try:
        return READERS[table.suffix](table)
    except UnicodeError as error:
        raise JobError(
            f"data.source: {table.file.path} is not {table.encoding.removesuffix('-sig').upper()}. Say what it is "
            f"in `data.encoding`, such as cp1252 or utf-16. ({error})"
        ) from None
    except FILE_FAULTS as error:
        raise JobError(f"data.source: {table.file.path}: {error}") from error
