"""Stores new messages."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from onhand.capabilities import Connection, QueueDraft, QueueReceipt
from onhand.toolkit import new_id, seconds
from onhand_plugins.queue import queues
from onhand_plugins.queue.partitions import advance, lock_queue
from onhand_plugins.queue.settings import Policy
from onhand_plugins.queue.tables import Lane, channel

ROWS_AT_ONCE = 100
SMALL_BYTES = 2048

_INSERT = (
    "INSERT INTO onhand_queue_messages (queue, subscriber, tenant, id, rank, is_json, metadata,"
    " payload, partition_key, state, published_at, available_at, expires_at, due_at)"
)
_ROW = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_EXPIRY = "{now} + COALESCE(ttl, ?)"
_TAKE_KEY = """INSERT INTO onhand_queue_keys VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (tenant, queue, key)
    DO UPDATE SET message_id = excluded.message_id, expires_at = excluded.expires_at
    WHERE onhand_queue_keys.expires_at <= {now}"""
_KEY_OWNER = "SELECT message_id FROM onhand_queue_keys WHERE tenant = ? AND queue = ? AND key = ?"


def is_plain(message: QueueDraft) -> bool:
    special = message.delay or message.ttl or message.partition_key or message.idempotency_key
    return not special and _is_small(message)


def _is_small(message: QueueDraft) -> bool:
    """Whether it may share a statement: each prepared one keeps a copy of its last values."""
    return len(message.encoded_payload) + len(message.encoded_metadata) <= SMALL_BYTES


def store_plain(
    db: Connection, target: tuple[str, str, float | None], messages: Sequence[QueueDraft]
) -> Sequence[QueueReceipt | None]:
    """The common case in one statement. It stores nothing unless there is such a worker queue."""
    tenant, queue, default_ttl = target
    stem = new_id("msg")[:-2]  # one for all: asking for randomness gives the GIL away
    receipts = [QueueReceipt(f"{stem}{position:02x}") for position in range(len(messages))]
    if not db.execute(
        _insert_plain(len(messages)),
        *(default_ttl, default_ttl, *chain.from_iterable(map(_content, receipts, messages))),
        *(tenant, queue, queue, tenant, tenant),
    ):
        return [None] * len(messages)
    db.notify(channel(queue))
    return receipts


@cache
def _insert_plain(count: int) -> str:
    rows = ", ".join(f"(?, ?, ?, ?, ?, {position})" for position in range(count))
    return f"""{_INSERT} SELECT name, '', tenant, column1, column2, column3, column4, column5,
            NULL, 'ready', {{now}}, {{now}}, {_EXPIRY}, {_EXPIRY}
        FROM (VALUES {rows}) AS contents, onhand_queues WHERE tenant = ? AND name = ?
            AND (kind = 'worker' OR kind IS NULL AND NOT EXISTS (SELECT 1 {queues.ITS_SUBSCRIBERS}))
        ORDER BY column6"""


def store(
    db: Connection, tenant: str, queue: str, messages: Sequence[QueueDraft], policy: Policy
) -> list[QueueReceipt]:
    keys = {message.partition_key for message in messages if message.partition_key}
    # Two batches that took the same idempotency keys in different orders would deadlock.
    in_turn = keys or sum(bool(message.idempotency_key) for message in messages) > 1
    # Before the queue is read: whoever had the lock may have removed it, or a subscriber.
    while in_turn and not lock_queue(db, tenant, queue):
        queues.ensure(db, tenant, queue)
    while (info := queues.read(db, tenant, queue, policy)) is None:
        queues.ensure(db, tenant, queue)
    names = info.subscribers if info.kind == "pubsub" else [""]
    lanes = [Lane(queue, name, tenant) for name in names]
    now = db.now()
    receipts, rows = [], []
    for message in messages:
        receipt = _receipt(db, tenant, queue, message, now + info.idempotency_window)
        receipts.append(receipt)
        if not receipt.duplicate:
            columns = *_content(receipt, message), *_timing(message, now, info.ttl)
            rows += [(*lane, *columns) for lane in lanes]
    if all(map(_is_small, messages)):
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = rows[start : start + ROWS_AT_ONCE]
            db.execute(f"{_INSERT} VALUES {', '.join([_ROW] * len(part))}", *chain(*part))
    else:
        db.execute_many(f"{_INSERT} VALUES {_ROW}", rows)
    advance(db, ((lane, key) for lane in lanes for key in keys))
    db.notify(channel(queue))
    return receipts


def _receipt(
    db: Connection, tenant: str, queue: str, message: QueueDraft, keep_until: float
) -> QueueReceipt:
    message_id, key = new_id("msg"), message.idempotency_key
    if key is None or db.execute(_TAKE_KEY, tenant, queue, key, message_id, keep_until):
        return QueueReceipt(message_id)
    return QueueReceipt(db.value(_KEY_OWNER, tenant, queue, key), duplicate=True)


def _content(receipt: QueueReceipt, message: QueueDraft) -> tuple[Any, ...]:
    """The columns from `id` to `payload`."""
    encoded = message.encoded_metadata, message.encoded_payload
    return receipt.id, -message.priority, int(message.is_json), *encoded


def _timing(message: QueueDraft, now: float, default_ttl: float | None) -> tuple[Any, ...]:
    available_at = now + seconds(message.delay, "delay", allow_zero=True)
    ttl = default_ttl if message.ttl is None else seconds(message.ttl, "ttl")
    expires_at = None if ttl is None else available_at + ttl
    state = "blocked" if message.partition_key else "delayed" if message.delay else "ready"
    due_at = available_at if state == "delayed" else expires_at
    return message.partition_key, state, now, available_at, expires_at, due_at
