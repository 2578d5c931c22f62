"""Connects to one project's part of a PostgreSQL server, and puts its errors in our words."""

import hashlib
import math
import time
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import RV, Buffer, PQGen
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format
from psycopg.types.numeric import NumericBinaryLoader

from onhand import Conflict, Misconfigured, OnhandError, StorageError
from onhand_plugins.database.settings import DatabaseSettings

MAX_IDENTIFIER_BYTES = 63
GRACE = 1.0  # lets the server's own timeout come first: it knows that nothing was changed

# The server's search path stays behind the project's schema, for the types of extensions.
_CONFIGURE = """SELECT
    set_config('search_path',
        concat_ws(', ', quote_ident($1), NULLIF(current_setting('search_path'), '')), false),
    set_config('statement_timeout', $2, false),
    set_config('idle_in_transaction_session_timeout', $2, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('extra_float_digits', '3', false),
    CASE WHEN current_setting('synchronous_commit') = 'off'
        THEN set_config('synchronous_commit', 'on', false) END"""

_TROUBLES: dict[type[psycopg.Error], tuple[str, str]] = {
    errors.QueryCanceled: (
        "cancelled a statement",
        "end whatever holds its locks, or raise database.timeout",
    ),
    errors.DiskFull: ("can't grow, because its disk is full", "free some space"),
    errors.InsufficientPrivilege: ("denied permission", "grant it to the user in database.url"),
    errors.ReadOnlySqlTransaction: (
        "may not be written",
        "point database.url at the primary server",
    ),
}


class Link(psycopg.Connection[tuple[Any, ...]]):
    """A connection that gives up on a silent server, for which psycopg would wait for ever."""

    deadline = math.inf

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(self._until_deadline(gen), *args, **kwargs)

    def is_alive(self) -> bool:
        """False if the server has hung up. It sends nothing, and doesn't wait."""
        try:
            self.pgconn.consume_input()  # the server's last words, if any
            self.pgconn.consume_input()
        except psycopg.OperationalError:
            return False
        return True

    def _until_deadline(self, exchange: PQGen[RV]) -> PQGen[RV]:
        try:
            awaited = next(exchange)
            while True:
                ready = yield awaited  # psycopg also resumes us ten times a second
                if not ready and time.monotonic() > self.deadline + GRACE:
                    self.close()
                    raise psycopg.OperationalError("no answer came within database.timeout")
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result


class _NumberLoader(Loader):
    """`SUM` and `AVG` give what they give on SQLite, not a `Decimal`."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class _BinaryNumberLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> int | float:
        number = NumericBinaryLoader(self.oid).load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


class _BoolDumper(Dumper):
    """Of no declared type, so that a bool fits an integer column as well as a condition."""

    def dump(self, obj: bool) -> bytes:
        return b"1" if obj else b"0"


class Server:
    """Where a project's data is: a database on a server, and a schema in that."""

    def __init__(self, settings: DatabaseSettings, project: str) -> None:
        self.schema = schema_of(project)
        self.place = settings.postgres_place()
        self.timeout = settings.timeout
        self._url = settings.postgres_url()
        try:
            conninfo_to_dict(self._url.get_secret_value())
        except (psycopg.Error, UnicodeError) as error:
            # Most of libpq's complaints quote the URL.
            is_safe = "invalid URI query parameter" in str(error)
            raise Misconfigured(
                f"database.url is not valid: {_one_line(error) if is_safe else 'bad syntax'}",
                fix="use libpq's options, such as sslmode=require; in a password, write % as %25",
            ) from None

    def connect(self, deadline: float) -> Link:
        """A new connection in autocommit mode, which sees the project's tables."""
        link = Link.connect(
            self._url.get_secret_value(),
            autocommit=True,
            prepare_threshold=2,
            cursor_factory=psycopg.RawCursor,
            connect_timeout=max(1, math.ceil(deadline - time.monotonic())),
            client_encoding="UTF8",
            fallback_application_name="onhand",
        )
        try:
            link.deadline = deadline
            link.prepared_max = 256
            link.adapters.register_loader("numeric", _NumberLoader)
            link.adapters.register_loader("numeric", _BinaryNumberLoader)
            link.adapters.register_dumper(bool, _BoolDumper)
            link.execute(_CONFIGURE, (self.schema, str(math.ceil(self.timeout * 1000))))
        except BaseException:
            link.close()
            raise
        return link

    def explain(self, error: psycopg.Error) -> OnhandError:
        """The error for a statement that was refused."""
        if isinstance(error, psycopg.IntegrityError):
            return Conflict(f"a constraint of the database was violated: {_one_line(error)}")
        trouble, fix = _TROUBLES.get(type(error), ("refused a statement", None))
        return StorageError(f"the database {self.place} {trouble} ({_one_line(error)})", fix=fix)

    def unreachable(self, error: psycopg.Error) -> StorageError:
        return StorageError(
            f"can't reach the database {self.place}, so nothing was changed ({_one_line(error)})",
            fix="check that the server is running, and that database.url is right",
        )

    def in_doubt(self, error: psycopg.Error) -> StorageError:
        return StorageError(
            f"lost the database {self.place} while committing, so the write may or may not "
            f"have been applied ({_one_line(error)})",
            fix="look before you repeat it",
        )


def schema_of(project: str) -> str:
    """The name of a project's schema. PostgreSQL would cut a long one, and so merge projects."""
    name = f"onhand_{project}".encode()
    if len(name) > MAX_IDENTIFIER_BYTES:
        name = name[:40] + b"~" + hashlib.blake2b(name, digest_size=8).hexdigest().encode()
    return name.decode(errors="ignore")


def _one_line(error: Exception) -> str:
    """The message without its details, which can quote stored values."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return primary or str(error).strip().partition("\n")[0]
