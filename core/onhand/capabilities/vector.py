"""`Vectors`: documents and embeddings, found by similarity."""

import math
import struct
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from onhand import Capability, Conflict, InvalidInput, LimitExceeded, TenantScoped, Unavailable
from onhand.capabilities._embedder import MAX_DOCUMENT_BYTES, Embedder
from onhand.capabilities._vector_filter import (
    MAX_METADATA_BYTES,
    VectorCondition,
    VectorFilter,
    parse_filter,
)
from onhand.toolkit import (
    Duration,
    Page,
    check_batch,
    check_limit,
    check_name,
    check_text,
    decode_json,
    encode_json,
    seconds,
)

__all__ = [
    "Embedder",
    "VectorCondition",
    "VectorEntry",
    "VectorFilter",
    "VectorHit",
    "VectorItem",
    "VectorModel",
    "VectorRecord",
    "VectorStats",
    "Vectors",
]

Embedding: TypeAlias = Collection[float]  # wide enough for a numpy array

MAX_KEY_BYTES = 1024
MAX_DIMENSION = 16_000
MAX_BATCH_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class VectorItem:
    """Something to store: a document, an embedding, or both. A lone document gets embedded."""

    key: str
    document: str | None = None
    metadata: Mapping[str, Any] | None = None
    embedding: Embedding | None = field(default=None, repr=False)
    ttl: Duration | None = None


@dataclass(frozen=True)
class _Stored:
    key: str
    document: str | None
    metadata: dict[str, Any]
    updated_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class VectorEntry(_Stored):
    """A stored item. Its embedding comes back with the precision of 32-bit floats."""

    embedding: list[float] = field(repr=False)


@dataclass(frozen=True)
class VectorHit(_Stored):
    """An item that a search found. `score` is its cosine similarity, from -1 to 1."""

    score: float


@dataclass(frozen=True)
class VectorStats:
    """A namespace's model, its live items, and their bytes."""

    name: str
    model: str | None = None
    dimension: int | None = None
    count: int = 0
    size: int = 0
    updated_at: datetime | None = None


class VectorModel(NamedTuple):
    """What made some vectors. `name` is `None` where the caller didn't say."""

    name: str | None
    dimension: int

    def admit(self, other: "VectorModel", namespace: str) -> None:
        """Raises unless `other`'s vectors compare with those of this model's namespace."""
        if other.name is not None and other.name != self.name:
            mine = "an unnamed model" if self.name is None else repr(self.name)
            raise Conflict(
                f"the namespace {namespace!r} holds vectors of {mine}, not of {other.name!r}",
                fix="use that model, or store the items again in another namespace",
            )
        if other.dimension != self.dimension:
            raise InvalidInput(
                f"the namespace {namespace!r} holds vectors of {self.dimension} dimensions,"
                f" not {other.dimension}"
            )


class VectorRecord(NamedTuple):
    """An item as a backend gets it: JSON metadata, and little-endian 32-bit floats."""

    key: str
    document: str | None
    metadata: bytes
    embedding: bytes
    ttl: float | None


class Vectors(Capability, TenantScoped, name="vector"):
    """Items by namespace and key, searched by cosine similarity.

    A backend sets `embedder` and implements the abstract methods, which get checked arguments
    and never show an expired item.
    """

    embedder: Embedder | None = None

    async def upsert(
        self, namespace: str, items: Sequence[VectorItem], *, model: str | None = None
    ) -> None:
        """Stores all of the items or none, each in place of any with its key.

        `model` names what made the embeddings that you give. A namespace keeps the model and
        the dimension of its first items, and refuses others.
        """
        _namespace(namespace)
        _model(model)
        records = _records(items)
        if unembedded := [record for record in records.values() if not record.embedding]:
            embedder = self._need_embedder(model)
            model = embedder.model
            vectors = await embedder.embed([record.document or "" for record in unembedded])
            for record, vector in zip(unembedded, vectors, strict=True):
                packed = _pack(vector, f"the embedding of {record.key!r}")
                records[record.key] = record._replace(embedding=packed)
        dimensions = sorted({len(record.embedding) // 4 for record in records.values()})
        if len(dimensions) > 1:
            raise InvalidInput(f"the batch mixes {dimensions[0]} and {dimensions[-1]} dimensions")
        if records:
            made_by = VectorModel(model, dimensions[0])
            await self.write_records(namespace, list(records.values()), made_by)

    async def search(
        self,
        namespace: str,
        query: str | Embedding,
        *,
        limit: int = 10,
        min_score: float = -1,
        where: Mapping[str, Any] | None = None,
        model: str | None = None,
    ) -> list[VectorHit]:
        """The items most similar to a text or a vector, best first, of those that pass `where`."""
        _namespace(namespace)
        _model(model)
        check_limit(limit)
        if not isinstance(min_score, int | float) or not -1 <= min_score <= 1:
            raise InvalidInput("min_score must be a number from -1 to 1")
        wanted = parse_filter(where)
        if isinstance(query, str):
            embedder = self._need_embedder(model)
            model, query = embedder.model, await embedder.embed_query(query)
        vector = _pack(query, "the query")
        made_by = VectorModel(model, len(vector) // 4)
        hits = await self.find_nearest(namespace, vector, made_by, wanted, limit)
        return [hit for hit in hits if hit.score >= min_score]

    async def get(self, namespace: str, key: str) -> VectorEntry | None:
        """The item, or `None`."""
        return (await self.get_many(namespace, [key])).get(key)

    async def get_many(self, namespace: str, keys: Collection[str]) -> dict[str, VectorEntry]:
        """The items of those keys that exist, in the order asked."""
        wanted = _keys(keys)
        entries = await self.read_entries(_namespace(namespace), wanted) if wanted else []
        found = {entry.key: entry for entry in entries}
        return {key: found[key] for key in wanted if key in found}

    async def delete(self, namespace: str, key: str) -> bool:
        """Removes an item, and says whether it existed."""
        return bool(await self.delete_many(namespace, [key]))

    async def delete_many(self, namespace: str, keys: Collection[str]) -> int:
        """Removes items, and gives the number that existed."""
        wanted = _keys(keys)
        return await self.drop_records(_namespace(namespace), wanted) if wanted else 0

    async def list_entries(
        self, namespace: str, prefix: str = "", *, limit: int = 100, cursor: str | None = None
    ) -> Page[VectorEntry]:
        """A page of the items whose keys start with `prefix`, in code point order."""
        found = await self.scan_entries(
            _namespace(namespace),
            check_text(prefix, "a prefix", MAX_KEY_BYTES),
            check_text(cursor or "", "a cursor", MAX_KEY_BYTES),
            check_limit(limit) + 1,
        )
        return Page.cut(found, limit, lambda entry: entry.key)

    async def list_namespaces(self, *, limit: int = 100, cursor: str | None = None) -> Page[str]:
        """A page of the namespaces. One lasts from its first item until `delete_namespace`."""
        after = check_text(cursor or "", "a cursor", MAX_KEY_BYTES)
        return Page.cut(await self.scan_namespaces(after, check_limit(limit) + 1), limit, str)

    async def stats(self, namespace: str) -> VectorStats:
        """A namespace's statistics. One that doesn't exist has zeros, and no dimension."""
        return await self.measure_namespace(_namespace(namespace))

    async def delete_namespace(self, namespace: str) -> int:
        """Removes a namespace's items, forgets its model, and gives the number of live items."""
        return await self.drop_namespace(_namespace(namespace))

    async def sweep(self) -> int:
        """Frees the space of every tenant's expired items, and gives their number."""
        return 0

    @abstractmethod
    async def write_records(
        self, namespace: str, records: Sequence[VectorRecord], model: VectorModel
    ) -> None:
        """Stores all or none. A new namespace keeps `model`; an old one's must `admit` it."""

    @abstractmethod
    async def find_nearest(
        self,
        namespace: str,
        query: bytes,
        model: VectorModel,
        where: VectorFilter | None,
        limit: int,
    ) -> Sequence[VectorHit]:
        """The `limit` best items that pass, best first. The namespace's model must `admit` this."""

    @abstractmethod
    async def read_entries(self, namespace: str, keys: Sequence[str]) -> Sequence[VectorEntry]:
        """The items of those keys that are live."""

    @abstractmethod
    async def scan_entries(
        self, namespace: str, prefix: str, after: str, limit: int
    ) -> Sequence[VectorEntry]:
        """The first `limit` items whose keys start with `prefix` and sort after `after`."""

    @abstractmethod
    async def drop_records(self, namespace: str, keys: Sequence[str]) -> int:
        """Removes items, and gives the number that were live."""

    @abstractmethod
    async def scan_namespaces(self, after: str, limit: int) -> Sequence[str]:
        """The first `limit` namespaces that sort after `after`."""

    @abstractmethod
    async def measure_namespace(self, namespace: str) -> VectorStats:
        """The statistics of the live items."""

    @abstractmethod
    async def drop_namespace(self, namespace: str) -> int:
        """Removes a namespace whole, and gives the number of live items that it had."""

    def _need_embedder(self, model: str | None) -> Embedder:
        if self.embedder is None:
            raise Unavailable(
                "storing or searching by text needs an embedder, and there is none",
                fix='pip install ".[fastembed]", or set vector.url, or give embeddings',
            )
        if model not in (None, self.embedder.model):
            raise InvalidInput(f"text is embedded by {self.embedder.model!r}, not by {model!r}")
        return self.embedder


def _namespace(namespace: str) -> str:
    return check_name(namespace, "a namespace")


def _model(model: str | None) -> None:
    if model is not None:
        check_name(model, "a model's name")


def _keys(keys: Collection[str]) -> list[str]:
    if not isinstance(keys, Collection):
        raise InvalidInput(f"keys must be a list of strings, not {type(keys).__name__}")
    check_batch(keys, "keys")
    return list(dict.fromkeys(check_name(key, "a key", MAX_KEY_BYTES) for key in keys))


def _records(items: Sequence[VectorItem]) -> dict[str, VectorRecord]:
    """The checked items by key. Those still to be embedded have an empty embedding."""
    if not isinstance(items, Collection):
        raise InvalidInput(f"items must be a list of VectorItem, not {type(items).__name__}")
    check_batch(items, "items")
    records: dict[str, VectorRecord] = {}
    size = 0
    for record in map(_record, items):
        if records.setdefault(record.key, record) is not record:
            raise InvalidInput(f"the batch holds the key {record.key!r} twice")
        size += len((record.document or "").encode()) + len(record.metadata) + len(record.embedding)
        if size > MAX_BATCH_BYTES:
            raise LimitExceeded(f"a batch holds at most {MAX_BATCH_BYTES:,} bytes")
    return records


def _record(item: VectorItem) -> VectorRecord:
    if not isinstance(item, VectorItem):
        raise InvalidInput(f"an item must be a VectorItem, not {type(item).__name__}")
    key = check_name(item.key, "a key", MAX_KEY_BYTES)
    if item.document is not None:
        check_text(item.document, f"the document of {key!r}", MAX_DOCUMENT_BYTES)
    if item.embedding is None and not (item.document or "").strip():
        raise InvalidInput(f"the item {key!r} has neither a document's text nor an embedding")
    return VectorRecord(
        key,
        item.document,
        _metadata(item.metadata, f"the metadata of {key!r}"),
        b"" if item.embedding is None else _pack(item.embedding, f"the embedding of {key!r}"),
        None if item.ttl is None else seconds(item.ttl, "ttl"),
    )


def _metadata(metadata: Mapping[str, Any] | None, what: str) -> bytes:
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"{what} must be a mapping, not {type(metadata).__name__}")
    encoded = encode_json(dict(metadata or {}), what, MAX_METADATA_BYTES)
    for name, value in decode_json(encoded).items():
        if check_name(name, f"a field's name in {what}").startswith("$"):
            raise InvalidInput(f"{what} has the field {name!r}, which reads as a filter's operator")
        for term in VectorCondition.terms(value):
            if isinstance(term, str):
                check_text(term, what, MAX_METADATA_BYTES)
    return encoded


def _pack(vector: Embedding, what: str) -> bytes:
    malformed = InvalidInput(f"{what} must be a flat sequence of numbers")
    if isinstance(vector, bytes | bytearray | set | Mapping) or getattr(vector, "ndim", 1) != 1:
        raise malformed
    try:
        if len(vector) > MAX_DIMENSION:
            raise LimitExceeded(f"{what} has more than the limit of {MAX_DIMENSION:,} dimensions")
        layout = struct.Struct(f"<{len(vector)}f")
        packed = layout.pack(*vector)
    except OverflowError:
        raise InvalidInput(f"{what} holds a number too large for a 32-bit float") from None
    except (TypeError, struct.error):
        raise malformed from None
    length = math.hypot(*layout.unpack(packed))
    if not math.isfinite(length):
        raise InvalidInput(f"{what} holds NaN or infinity")
    if length == 0:
        raise InvalidInput(f"{what} is empty or all zeros, so it has no direction to compare")
    return packed
