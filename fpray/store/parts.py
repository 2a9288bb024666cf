"""The Parquet files of a run's tables. A part counts only once the manifest lists it."""

import uuid
import zlib
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.core.errors import RunError
from fpray.store.folder import Folder
from fpray.store.manifest import PART_NAME, Commit, Manifest, Part

ROWS_PER_GROUP = 1 << 16
HOW_TO_MEND = "Delete it, and run the job again to make it anew."


def part_name(commit: Commit, table: str) -> str:
    """The random end keeps a new part from replacing one that the manifest still lists."""
    first_id = min((start for start, _ in commit.ranges), default=0)
    return f"{table}/{commit.experiment}-{first_id:09}-{uuid.uuid4().hex:.8}.parquet"


def write_part(folder: Folder, file: str, rows: pa.Table) -> Part:
    """Write these rows under this name."""
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, compression="zstd", row_group_size=ROWS_PER_GROUP, write_page_checksum=True)
    content = sink.getvalue().to_pybytes()
    folder.write(file, content)
    return Part(file, len(content), zlib.crc32(content))


def rows_in(folder: Folder, part: Part) -> pa.Table:
    """The rows that the part's file holds at present."""
    return pq.read_table(pa.BufferReader(folder.read(part.file) or b""))


def checked_rows(folder: Folder, part: Part) -> pa.Table:
    """The rows as they were committed. Damage must not be written into a new part, under a checksum of its own."""
    content = folder.read(part.file)
    if not part.is_whole(content):
        raise RunError(f"{folder}/{part.file} is damaged. {HOW_TO_MEND}")
    return pq.read_table(pa.BufferReader(content))


def delete_unlisted(folder: Folder, manifest: Manifest, tables: Iterable[str]) -> None:
    """Delete those parts of these tables that no commit holds: dropped ones, and those of a driver that was killed."""
    for table in tables:
        committed = {part.file for part in manifest.parts(table)}
        for file in folder.sizes(table):
            if file not in committed and PART_NAME.fullmatch(file):
                folder.delete(file)
