"""Writes and reads the export format, which docs/export.md describes."""

import hashlib
import math
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, BinaryIO

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from onhand import InvalidInput, LimitExceeded

FORMAT = "onhand-export"
VERSION = 1
MAX_LINE_BYTES = 256 * 1024 * 1024
MAX_HEADER_BYTES = 4096
BATCH_ROWS = 1000
BATCH_BYTES = 4 * 1024 * 1024

Row = tuple[Any, ...]


class Heading(BaseModel, frozen=True, strict=True):
    """The line before a table's rows. `owner` is the schema, and `version` is the schema's."""

    owner: str
    version: Annotated[int, Field(ge=0)]
    table: str
    columns: tuple[str, ...]
    last_serial: Annotated[int, Field(ge=0, lt=2**63)] | None = None


class ExportWriter:
    """Writes to a file in one pass. It blocks, so it is for use on a thread."""

    def __init__(self, file: BinaryIO, project: str) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        created_at = datetime.now(UTC).isoformat(timespec="seconds")
        self._write(
            {"format": FORMAT, "version": VERSION, "project": project, "created_at": created_at}
        )

    def begin_table(self, heading: Heading) -> None:
        self._write(heading.model_dump(exclude_none=True))

    def add_row(self, row: Sequence[object]) -> None:
        self._write([_encode(value) for value in row])

    def finish(self) -> None:
        self._write({"sha256": self._digest.hexdigest()})
        self._file.flush()

    def _write(self, value: object) -> None:
        line = to_json(value) + b"\n"
        if len(line) > MAX_LINE_BYTES:
            raise LimitExceeded(f"a row is larger than the limit of {MAX_LINE_BYTES:,} bytes")
        self._digest.update(line)
        self._file.write(line)


@dataclass
class ExportedTable:
    """A table in an export that has been checked, and the place of its rows in the file."""

    heading: Heading
    file: BinaryIO
    offset: int
    size: int = 0
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def batches(self) -> Iterator[list[Row]]:
        """The rows, a bounded number of bytes at a time."""
        self.file.seek(self.offset)
        digest = hashlib.sha256()
        batch: list[Row] = []
        batch_bytes = 0
        for _ in range(self.size):
            line = _read_line(self.file)
            digest.update(line)
            batch.append(self._parse(line))
            batch_bytes += len(line)
            if len(batch) == BATCH_ROWS or batch_bytes > BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
        if digest.digest() != self.digest.digest():
            raise _damaged("it changed while it was being read")
        if batch:
            yield batch

    def _parse(self, line: bytes) -> Row:
        try:
            row = tuple(map(_decode, from_json(line)))
        except (ValueError, TypeError):
            raise _damaged(f"a row of {self.heading.table} can't be read") from None
        if len(row) != len(self.heading.columns):
            raise _damaged(f"a row of {self.heading.table} has the wrong number of values")
        return row


def read_export(file: BinaryIO) -> list[ExportedTable]:
    """The tables of an export, after checking all of it against its checksum."""
    header = _normalize(file.readline(MAX_HEADER_BYTES).removeprefix(b"\xef\xbb\xbf"))
    _check_header(header)
    digest = hashlib.sha256(header)
    tables: list[ExportedTable] = []
    while line := _read_line(file):
        if line.startswith(b"[") and tables:
            tables[-1].size += 1
            tables[-1].digest.update(line)
        elif "sha256" in (fields := _object(line)):
            if fields["sha256"] != digest.hexdigest():
                raise _damaged("its checksum does not match")
            if file.read(MAX_HEADER_BYTES).strip():
                raise _damaged("something follows its last line")
            return tables
        else:
            tables.append(ExportedTable(_heading(line, file), file, file.tell()))
        digest.update(line)
    raise _truncated()


def _check_header(line: bytes) -> None:
    if line.startswith(b"\x1f\x8b"):
        raise InvalidInput("this file is compressed", fix="run: gunzip -c FILE | onhand import -")
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InvalidInput(
            "this file is UTF-16 text, but an export is UTF-8",
            fix="give onhand export a file name, rather than redirecting its output",
        )
    header = _object(line)
    if header.get("format") != FORMAT:
        raise InvalidInput("this is not an onhand export: it doesn't begin with an export's header")
    if header.get("version") != VERSION:
        raise InvalidInput(
            f"the export has format {header.get('version')!r}, but this version reads {VERSION}",
            fix="upgrade onhand",
        )


def _heading(line: bytes, file: BinaryIO) -> Heading:
    try:
        return Heading.model_validate_json(line)
    except ValidationError:
        raise _damaged("a line can't be read") if file.read(1) else _truncated() from None


def _object(line: bytes) -> dict[str, Any]:
    try:
        value = from_json(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _read_line(file: BinaryIO) -> bytes:
    line = file.readline(MAX_LINE_BYTES + 2)
    if len(line) > MAX_LINE_BYTES + 1:
        raise LimitExceeded(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    return _normalize(line)


def _normalize(line: bytes) -> bytes:
    """The line as it was written, even if a transfer has changed the line ends."""
    return line and line.rstrip(b"\r\n") + b"\n"


def _encode(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"real": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise InvalidInput(
        f"a column holds a {type(value).__name__}, which an export can't",
        fix="give the columns of Schema.tables only the types {text}, {blob}, {integer} and {real}",
    )


def _decode(value: object) -> object:
    match value:
        case str() | float() | None:
            return value
        case int() if -(2**63) <= value < 2**63:
            return value
        case {"base64": str(text)}:
            return b64decode(text, validate=True)
        case {"real": str(text)}:
            return float(text)
    raise ValueError("not a value of any column")


def _truncated() -> InvalidInput:
    return InvalidInput(
        "the export is truncated: its last line is missing", fix="copy or export it again"
    )


def _damaged(how: str) -> InvalidInput:
    return InvalidInput(f"the export is damaged: {how}", fix="copy or export it again")
