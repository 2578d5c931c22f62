"""`Email`: sends mail, takes it in, and keeps a record of both."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Unpack

from onhand import Capability, InvalidInput, LimitExceeded, NotFound, TenantScoped
from onhand.capabilities._email_types import (
    MAX_MESSAGE_BYTES,
    MAX_RECIPIENTS,
    EmailAddress,
    EmailAttachment,
    EmailDirection,
    EmailDraft,
    EmailInfo,
    EmailMailbox,
    EmailMessage,
    EmailNotSent,
    EmailOptions,
    EmailStatus,
)
from onhand.capabilities.schedule import WorkerDuty
from onhand.toolkit import Page, check_limit, check_name, check_text

__all__ = [
    "Email",
    "EmailAddress",
    "EmailAttachment",
    "EmailDirection",
    "EmailDraft",
    "EmailInfo",
    "EmailMailbox",
    "EmailMessage",
    "EmailNotSent",
    "EmailOptions",
    "EmailStatus",
]


class Email(Capability, TenantScoped, WorkerDuty, name="email"):
    """One tenant's messages and addresses. A worker polls the mailbox for all tenants."""

    max_message_bytes = MAX_MESSAGE_BYTES

    async def send(
        self,
        to: str | Sequence[str],
        subject: str,
        text: str | None = None,
        **options: Unpack[EmailOptions],
    ) -> EmailInfo:
        """The message's record, once a server has taken it. If none has, `EmailNotSent`.

        A repeated `idempotency_key` gives the first record and sends nothing, unless that failed.
        """
        return await self.send_draft(EmailDraft(to, subject, text, **options))

    async def reply(
        self, id: str, text: str | None = None, **options: Unpack[EmailOptions]
    ) -> EmailInfo:
        """Sends the next message in the thread of a stored one, to the other side."""
        original = await self.get(id)
        if original is None:
            raise NotFound(f"there is no message {id!r}")
        incoming = original.direction == "in"
        to = (original.reply_to or [original.sender]) if incoming else original.to
        if options.get("sender") is None:
            options["sender"] = await self._own_address(original) if incoming else original.sender
        subject = " ".join(original.subject.split())[:450]  # a stranger's, so it may be anything
        subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
        thread = [*original.references, *filter(None, [original.message_id])]
        return await self.send_draft(EmailDraft(to, subject, text, thread, **options))

    async def receive(self, raw: bytes, recipients: Sequence[str] = ()) -> list[EmailInfo]:
        """Takes in a raw message, as a webhook gets it, and gives a record for each tenant.

        It goes to the owners of the envelope's `recipients`, or else of those in its headers, or
        else to the shared space. The same message again is not stored, and gives no record.
        """
        if not isinstance(raw, bytes):
            raise InvalidInput(f"a raw message must be bytes, not {type(raw).__name__}")
        if len(raw) > MAX_MESSAGE_BYTES:
            raise LimitExceeded(f"a message is larger than {MAX_MESSAGE_BYTES:,} bytes")
        recipients = [recipients] if isinstance(recipients, str) else recipients
        if len(recipients) > MAX_RECIPIENTS:
            raise LimitExceeded(f"a message has at most {MAX_RECIPIENTS} recipients")
        return await self.take_in(raw, [check_text(r, "a recipient", 512) for r in recipients])

    async def get(self, id: str) -> EmailMessage | None:
        """The message with its content, or `None`."""
        return await self.read_message(check_name(id, "a message's id"))

    async def list_messages(
        self,
        *,
        direction: EmailDirection | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[EmailInfo]:
        """A page of the messages, newest first."""
        if direction not in (None, "in", "out"):
            raise InvalidInput(f"a direction is 'in' or 'out', not {direction!r}")
        return await self.scan_messages(direction, check_limit(limit), cursor)

    async def delete(self, id: str) -> bool:
        """Removes a message, and says whether it existed. It is not taken in again."""
        return await self.drop_message(check_name(id, "a message's id"))

    async def create_address(self, address: str, *, queue: str | None = None) -> EmailAddress:
        """Routes an address's mail to this tenant, which may then send from it.

        It is a `Conflict` if another tenant owns the address.
        """
        route = EmailAddress(
            _key(address), queue if queue is None else check_name(queue, "a queue")
        )
        await self.write_address(route)
        return route

    async def list_addresses(
        self, *, limit: int = 100, cursor: str | None = None
    ) -> Page[EmailAddress]:
        """A page of this tenant's addresses, in order."""
        after = check_text(cursor or "", "a cursor", 1024)
        found = await self.scan_addresses(after, check_limit(limit) + 1)
        return Page.cut(found, limit, lambda route: route.address)

    async def delete_address(self, address: str) -> bool:
        """Gives up an address, and says whether this tenant owned it."""
        return await self.drop_address(_key(address))

    async def _own_address(self, original: EmailInfo) -> str | None:
        for text in [*original.to, *original.cc]:
            address = text.rpartition("<")[2].rstrip(">")
            if await self.owns_address(address):
                return address
        return None

    @abstractmethod
    async def poll(self) -> int:
        """Takes in the mailbox's new messages now, for all tenants, and gives their number."""

    @abstractmethod
    async def owns_address(self, address: str) -> bool:
        """Whether mail to `address` is routed to this tenant."""

    @abstractmethod
    async def send_draft(self, draft: EmailDraft) -> EmailInfo:
        """Records and sends a message, as `send` describes."""

    @abstractmethod
    async def take_in(self, raw: bytes, recipients: Sequence[str]) -> list[EmailInfo]:
        """Stores and announces a message, as `receive` describes. No content makes it fail."""

    @abstractmethod
    async def read_message(self, id: str) -> EmailMessage | None:
        """The message, or `None`."""

    @abstractmethod
    async def scan_messages(
        self, direction: EmailDirection | None, limit: int, cursor: str | None
    ) -> Page[EmailInfo]:
        """A page of the messages, newest first."""

    @abstractmethod
    async def drop_message(self, id: str) -> bool:
        """Removes a message."""

    @abstractmethod
    async def write_address(self, route: EmailAddress) -> None:
        """Stores a route, or changes the queue of one that this tenant has."""

    @abstractmethod
    async def scan_addresses(self, after: str, limit: int) -> Sequence[EmailAddress]:
        """The first `limit` addresses that sort after `after`."""

    @abstractmethod
    async def drop_address(self, address: str) -> bool:
        """Removes a route."""


def _key(address: str) -> str:
    return EmailMailbox.parse(address).address.lower()
