"""JSON, as an array of objects or with one on each line. Numbers stay as they were written: 1.50 is not 1.5."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from fpray.inputs.cells import HALF_OF_A_SURROGATE_PAIR, STRUCTURES, as_text
from fpray.inputs.files.delimited import HEAD_CHARACTERS
from fpray.inputs.files.packed import Packed, Spellings, TableFile, in_chunks

AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)
WHITE_SPACE = re.compile(r"\s*")
BETWEEN_ITEMS = re.compile(r"\s*,?\s*")


def read_json(table: TableFile) -> Packed:
    """A record may lack keys that others have, and may spell them in another case."""
    packed = Packed()
    spellings = Spellings()

    def texts(number: int, record: Any) -> dict[str, str | None]:
        if not isinstance(record, dict):
            raise ValueError(f"record {number} is not a JSON object.")
        cells = dict(zip(spellings.of(list(record)).values(), record.values(), strict=True))
        packed.orders.add(tuple(cells))
        for name, cell in cells.items():
            if isinstance(cell, STRUCTURES):
                packed.faults.setdefault(name, f"`{name}` must be text or a number, and is not in record {number}.")
        return {name: _whole_characters(as_text(cell)) for name, cell in cells.items()}

    records = (texts(number, record) for number, record in enumerate(_json_values(table), 1))
    for chunk in in_chunks(islice(records, table.most_rows)):
        names = list(dict.fromkeys(name for record in chunk for name in record))
        packed.add(names, [[record.get(name) for name in names] for record in chunk])
    return packed


def _whole_characters(text: str | None) -> str | None:
    """JSON can spell half of a surrogate pair. A viewer shows that as the replacement character."""
    return text and HALF_OF_A_SURROGATE_PAIR.sub("\N{REPLACEMENT CHARACTER}", text)


def _json_values(table: TableFile) -> Iterator[Any]:
    if table.text().read(HEAD_CHARACTERS).lstrip().startswith("["):
        yield from _array_items(table.text())
        return
    for number, line in enumerate(table.text(), 1):
        if line.isspace():
            continue
        try:
            yield AS_WRITTEN.decode(line)
        except json.JSONDecodeError:
            raise ValueError(f"line {number} is not one JSON object. Give one on each line, or an array.") from None


def _array_items(stream: IO[str]) -> Iterator[Any]:
    """One at a time, as the whole array would take many times its file's size."""
    text = stream.read(HEAD_CHARACTERS).lstrip().removeprefix("[").lstrip()
    start = 0
    while not text.startswith("]", start):
        try:
            item, end = AS_WRITTEN.raw_decode(text, _after(BETWEEN_ITEMS, text, start))
        except json.JSONDecodeError as error:
            more = stream.read(max(HEAD_CHARACTERS, len(text) - start))
            if not more:
                raise ValueError(f"its JSON is broken: {error.msg}, near `{text[error.pos :][:30]}`.") from None
            text, start = (text[start:] + more).lstrip(), 0
            continue
        yield item
        start = _after(WHITE_SPACE, text, end)
    if (text[start + 1 :] + stream.read()).strip():
        raise ValueError("there is more after its JSON array.")


def _after(skipped: re.Pattern[str], text: str, start: int) -> int:
    match = skipped.match(text, start)
    return match.end() if match else start
