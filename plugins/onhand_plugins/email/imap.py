"""Reads an IMAP folder. It changes nothing there: no flag is set and nothing is deleted."""

import imaplib
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from onhand import ServiceError
from onhand.toolkit import summarize
from onhand_plugins.email.settings import EmailSettings, Server

BATCH_COUNT = 100
BATCH_BYTES = 32 * 1024 * 1024


class Position(NamedTuple):
    """How far a folder has been read. When its `validity` changes, its UIDs start anew."""

    validity: int = 0
    uid: int = 0


class Fetched(NamedTuple):
    """A message. Of one past the limit, `raw` is only the headers."""

    position: Position
    raw: bytes
    is_whole: bool


def fetch_after(
    position: Position, server: Server, settings: EmailSettings, max_bytes: int
) -> list[Fetched]:
    """The next batch of messages, oldest first. It blocks."""
    try:
        with _connect(server, settings) as client:
            return list(_fetch(client, server.folder, position, max_bytes))
    except (imaplib.IMAP4.error, OSError) as error:
        raise ServiceError(f"can't read the mailbox at {server}: {summarize(error)}") from error


@contextmanager
def _connect(server: Server, settings: EmailSettings) -> Iterator[imaplib.IMAP4]:
    tls = ssl.create_default_context(cafile=settings.ca_file)
    client: imaplib.IMAP4
    if server.scheme == "imaps":
        client = imaplib.IMAP4_SSL(
            server.host, server.port, ssl_context=tls, timeout=settings.timeout
        )
    else:
        client = imaplib.IMAP4(server.host, server.port, timeout=settings.timeout)
    try:
        if server.scheme == "imap":
            client.starttls(tls)
        password = server.password.get_secret_value()
        if "AUTH=PLAIN" in client.capabilities:  # unlike LOGIN, it takes any characters
            client.authenticate("PLAIN", lambda _: f"\0{server.user}\0{password}".encode())
        else:
            client.login(server.user, password)
        yield client
        client.logout()
    finally:
        with suppress(OSError):
            client.shutdown()


def _fetch(client: imaplib.IMAP4, folder: str, position: Position, limit: int) -> Iterator[Fetched]:
    quoted = re.sub(r'(["\\])', r"\\\1", folder)
    _ok(client.select(f'"{quoted}"', readonly=True))
    validity = int(client.response("UIDVALIDITY")[1][0])
    after = position.uid if position.validity == validity else 0
    # A line for each message, where SEARCH's one line would pass imaplib's limit in a big folder.
    sizes = {
        int(uid[1]): int(size[1])
        for line in _ok(client.uid("FETCH", f"{after + 1}:*", "(UID RFC822.SIZE)"))
        if isinstance(line, bytes)
        and (uid := re.search(rb"UID (\d+)", line))
        and (size := re.search(rb"RFC822\.SIZE (\d+)", line))
    }
    total = 0
    for number in sorted(n for n in sizes if n > after)[:BATCH_COUNT]:  # "*" matches the last too
        is_whole = sizes[number] <= limit
        section = "[]" if is_whole else "[HEADER]<0.1000000>"
        answer = _ok(client.uid("FETCH", str(number), f"(BODY.PEEK{section})"))
        raw = next((part[1] for part in answer if isinstance(part, tuple)), None)
        if raw is not None:  # else someone has deleted it meanwhile
            yield Fetched(Position(validity, number), raw, is_whole)
            if (total := total + len(raw)) > BATCH_BYTES:
                return


def _ok(answer: tuple[str, list[Any]]) -> list[Any]:
    if answer[0] != "OK":
        raise imaplib.IMAP4.error(answer[1][0])
    return answer[1]
