"""Reads messages, which strangers write: nothing in one may make these functions fail."""

import re
from collections.abc import Iterator
from email import policy
from email.message import MIMEPart
from email.parser import BytesParser
from typing import Any, NamedTuple

from onhand.capabilities import EmailAttachment, EmailMailbox

MAX_HEADER_CHARACTERS = 16_384  # the library's parser takes quadratic time on some headers
MAX_BOUNDARIES = 10_000

_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")


class Headers(NamedTuple):
    """`summary` has fields of `EmailInfo`; `recipients` are the addresses to route by."""

    summary: dict[str, Any]
    recipients: list[str]


class _Bounded(policy.EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        if len(value) > MAX_HEADER_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_HEADER_CHARACTERS:,} characters")
        return super().header_fetch_parse(name, value)


def read_headers(raw: bytes) -> Headers:
    """What can be read of the headers. The summary's `error` names any that can't."""
    message = BytesParser(policy=policy.compat32).parsebytes(raw, headersonly=True)
    problems = []

    def header(name: str) -> Any:
        value = next((v for key, v in message.raw_items() if key.lower() == name.lower()), "")
        try:
            return _Bounded().header_fetch_parse(name, value)
        except Exception:  # the library raises all sorts on broken addresses
            problems.append(f"its {name} header can't be read")
            return ""

    def mailboxes(name: str) -> list[EmailMailbox]:
        return [
            EmailMailbox(_clean(box.display_name), _clean(box.addr_spec))
            for box in getattr(header(name), "addresses", ())
            if box.domain
        ]

    senders, to, cc = mailboxes("From"), mailboxes("To"), mailboxes("Cc")
    delivered = [_clean(header(name)).strip(" <>") for name in ("X-Original-To", "Delivered-To")]
    parents = _MESSAGE_ID.findall(header("References")) or _MESSAGE_ID.findall(
        header("In-Reply-To")
    )
    summary = {
        "sender": str(senders[0]) if senders else "",
        "to": list(map(str, to)),
        "cc": list(map(str, cc)),
        "reply_to": list(map(str, mailboxes("Reply-To"))),
        "subject": _clean(header("Subject")),
        "message_id": next(iter(_MESSAGE_ID.findall(header("Message-ID"))), None),
        "references": parents,
    }
    if problems or not senders:
        summary["error"] = "; ".join(problems) or "it names no sender"
    return Headers(summary, [*filter(None, delivered), *(box.address for box in to + cc)])


def read_content(raw: bytes) -> dict[str, Any]:
    """The `text`, `html` and `attachments` of an `EmailMessage`. A broken structure has none."""
    content: dict[str, Any] = {"attachments": []}
    if raw.count(b"\n--") > MAX_BOUNDARIES:
        return {}
    try:
        message: Any = BytesParser(policy=_Bounded()).parsebytes(raw)
        for part in _leaves(message):
            field = {"text/plain": "text", "text/html": "html"}.get(part.get_content_type())
            is_body = field and field not in content and not part.is_attachment()
            if field and is_body and (text := _text(part)) is not None:
                content[field] = text
            else:
                content["attachments"].append(_attachment(part))
    except Exception:  # nested too deeply, say. The caller still has the raw bytes.
        return {}
    return {**content, "attachments": tuple(content["attachments"])}


def _leaves(part: MIMEPart) -> Iterator[MIMEPart]:
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        for child in part.iter_parts():
            yield from _leaves(child)
    else:
        yield part


def _text(part: MIMEPart) -> str | None:
    """`None` if it is not in the charset that it claims, so that its bytes become an attachment."""
    try:
        return _bytes(part).decode(part.get_content_charset("utf-8")).replace("\r\n", "\n")
    except (LookupError, ValueError):
        return None


def _attachment(part: MIMEPart) -> EmailAttachment:
    return EmailAttachment(_clean(part.get_filename("")), _bytes(part), part.get_content_type())


def _bytes(part: MIMEPart) -> bytes:
    payload: Any = part.get_payload() if part.is_multipart() else part.get_payload(decode=True)
    return b"".join(inner.as_bytes() for inner in payload) if isinstance(payload, list) else payload


def _clean(text: str) -> str:
    """Raw UTF-8 in a header reaches us as surrogates."""
    return str(text).encode(errors="surrogateescape").decode(errors="replace")
