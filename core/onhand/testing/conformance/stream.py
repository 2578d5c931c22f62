"""What every `Streams` backend must do."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio
import pytest

from onhand import Conflict, InvalidInput, LimitExceeded, NotFound, Runtime
from onhand.capabilities import StreamAborted, StreamInfo, StreamKind, Streams

__all__ = ["StreamsConformance"]

BRIEF = 0.05
SAMPLES: dict[StreamKind, list[Any]] = {
    "json": [{"a": [1]}, "two\nlines", 7, 7.0, None, "", 2**70, "nul\0 é" * 50],
    "text": ["grün", "\0\r\n", "\U0001f600" * 100],
    "bytes": [b"\0\xff", bytes(3_000_000), os.urandom(100_000), b"x"],
}


async def _held(streams: Streams, id: str, offset: int = 0) -> list[Any]:
    return [chunk.data async for chunk in streams.read(id, offset, follow=False)]


async def _info(streams: Streams, id: str) -> StreamInfo:
    info = await streams.get(id)
    assert info is not None
    return info


@pytest.mark.anyio
class StreamsConformance:
    """Subclass it as `TestYourBackend`, and override the fixture `streams` or `onhand_builder`."""

    @pytest.fixture
    async def streams(self, onhand_runtime: Runtime) -> Streams:
        """An empty store, seeing the shared space."""
        return await onhand_runtime.require(Streams)

    async def test_chunks_come_back_as_they_were_written(self, streams: Streams) -> None:
        for kind, chunks in SAMPLES.items():
            for compress in (False, True):
                id = (await streams.create("ns", kind=kind, compress=compress)).id
                async with streams.writer(id) as writer:
                    await writer.write(chunks[0])
                    size = await writer.write_many(chunks[1:])
                found = [chunk.data async for chunk in streams.read(id)]
                assert [(c, type(c)) for c in found] == [(c, type(c)) for c in chunks]
                info = await _info(streams, id)
                assert (info.state, info.size, info.compressed) == ("closed", size, compress)

    async def test_stream_keeps_what_it_was_created_with(self, streams: Streams) -> None:
        metadata = {"job": 7, "tags": ["é\0"], "{now}": None}
        made = await streams.create("a:b*", content_type="text/csv", metadata=metadata)
        assert await streams.get(made.id) == made
        assert (made.namespace, made.kind, made.content_type) == ("a:b*", "text", "text/csv")
        assert (made.metadata, made.state, made.reason, made.size) == (metadata, "open", None, 0)
        assert made.expires_at is None
        assert abs(made.created_at - datetime.now(UTC)) < timedelta(minutes=1)

    async def test_reading_resumes_after_any_chunk(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        ends = [await streams.append(id, n) for n in (1, 22, 333)]
        chunks = [chunk async for chunk in streams.read(id, follow=False)]
        assert [(chunk.offset, chunk.end) for chunk in chunks] == [(0, 2), (2, 5), (5, 9)]
        assert [await _held(streams, id, end) for end in ends] == [[22, 333], [333], []]
        for offset, problem in [(3, "inside a JSON value"), (10, "past the stream's end")]:
            with pytest.raises(InvalidInput, match=problem):
                await _held(streams, id, offset)

    async def test_download_starts_at_any_byte(self, streams: Streams) -> None:
        id = (await streams.create("ns", kind="text", compress=True)).id
        await streams.append_many(id, ["é" * 10, "", "bc"])
        await streams.close(id)
        whole = ("é" * 10 + "bc").encode()
        for offset in range(len(whole) + 1):
            pieces = [piece async for piece in streams.download(id, offset)]
            assert b"".join(pieces) == whole[offset:]

    async def test_long_stream_is_read_whole(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        for start in (0, 1000):
            await streams.append_many(id, list(range(start, start + 1000)))
        assert await _held(streams, id) == list(range(2000))

    async def test_follower_of_concurrent_writers_skips_and_repeats_nothing(
        self, streams: Streams
    ) -> None:
        id = (await streams.create("ns")).id

        async def write(name: str) -> None:
            for n in range(10):
                await streams.append(id, [name, n])

        async def write_all() -> None:
            async with streams.writer(id), anyio.create_task_group() as writers:
                for name in "abcd":
                    writers.start_soon(write, name)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write_all)
            seen = [chunk.data async for chunk in streams.read(id)]
        for name in "abcd":
            assert [n for writer, n in seen if writer == name] == list(range(10))
        assert seen == await _held(streams, id)

    async def test_closed_stream_takes_no_more(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        await streams.close(id)
        await streams.close(id)
        for attempt in (streams.append(id, 1), streams.abort(id), streams.writer(id).__aenter__()):
            with pytest.raises(Conflict, match="is closed"):
                await attempt
        assert [chunk async for chunk in streams.read(id)] == []

    async def test_reader_of_an_aborted_stream_gets_its_chunks_and_then_why(
        self, streams: Streams
    ) -> None:
        id = (await streams.create("ns")).id
        await streams.append(id, 1)
        await streams.abort(id, "out of paper")
        await streams.abort(id, "a later reason")
        reader = streams.read(id)
        assert (await anext(reader)).data == 1
        for attempt in (anext(reader), streams.append(id, 2), streams.close(id)):
            with pytest.raises(StreamAborted, match="out of paper"):
                await attempt

    async def test_failing_writer_aborts_without_its_message(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        with pytest.raises(KeyError):
            async with streams.writer(id):
                raise KeyError("private")
        info = await _info(streams, id)
        assert (info.state, info.reason) == ("aborted", "its writer failed with KeyError")

    async def test_follower_learns_that_the_writer_died(self, streams: Streams) -> None:
        followed, listed = [(await streams.create("ns")).id for _ in range(2)]
        for id in (listed, followed):
            assert await streams.renew_writer(id, BRIEF)
        with pytest.raises(StreamAborted, match="writer died"):
            await anext(streams.read(followed))
        assert not await streams.renew_writer(listed, 60)
        assert [info.state for info in await streams.list_streams()] == ["aborted"] * 2
        with pytest.raises(StreamAborted, match="writer died"):
            await streams.append(listed, 1)

    async def test_short_lease_never_cuts_a_longer_one(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        assert await streams.renew_writer(id, 600)
        assert await streams.renew_writer(id, BRIEF)
        await anyio.sleep(2 * BRIEF)
        assert (await _info(streams, id)).state == "open"

    async def test_refused_write_appends_nothing(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        for chunk in (float("nan"), b"bytes", object()):
            with pytest.raises(InvalidInput):
                await streams.append_many(id, [1, chunk])
        with pytest.raises(LimitExceeded):
            await streams.append_many(id, ["x" * 9_000_000] * 2)
        assert await streams.append_many(id, []) == 0

    async def test_deleted_stream_is_gone_for_its_follower_too(self, streams: Streams) -> None:
        id = (await streams.create("ns")).id
        await streams.append(id, 1)
        reader = streams.read(id)
        await anext(reader)
        assert (await streams.delete(id), await streams.delete(id)) == (True, False)
        for attempt in (anext(reader), streams.append(id, 2), streams.close(id)):
            with pytest.raises(NotFound):
                await attempt
        assert await streams.get(id) is None
        assert (await streams.list_streams("ns")).items == []

    async def test_expired_stream_is_absent_before_any_sweep(self, streams: Streams) -> None:
        kept = await streams.create("ns", ttl=timedelta(hours=1))
        id = (await streams.create("ns", ttl=BRIEF)).id
        await anyio.sleep(2 * BRIEF)
        assert await streams.get(id) is None
        assert (await streams.list_streams()).items == [kept]
        assert not await streams.delete(id)
        with pytest.raises(NotFound):
            await streams.append(id, 1)
        await streams.sweep()
        assert (await streams.list_streams("ns")).items == [kept]
        assert kept.expires_at is not None
        assert abs(kept.expires_at - kept.created_at - timedelta(hours=1)) < timedelta(seconds=1)

    async def test_listing_is_newest_first_filtered_and_paged(self, streams: Streams) -> None:
        made = [await streams.create("ab"[n % 2], metadata={"n": n % 3}) for n in range(7)][::-1]
        first = await streams.list_streams(limit=4)
        second = await streams.list_streams(limit=4, cursor=first.cursor)
        assert (first.items + second.items, second.cursor) == (made, None)
        assert (await streams.list_streams("b")).items == made[1::2]
        first = await streams.list_streams(metadata={"n": 0}, limit=2)
        second = await streams.list_streams(metadata={"n": 0}, cursor=first.cursor)
        assert first.items + second.items == made[::3]

    async def test_tenants_see_nothing_of_each_other(self, streams: Streams) -> None:
        red = streams.for_tenant("red")
        id = (await red.create("ns")).id
        await red.append(id, 1)
        for other in (streams, streams.for_tenant("blue"), red.shared):
            assert await other.get(id) is None
            assert (await other.list_streams()).items == []
            assert list(await other.read_records(id, 0, 2, 1)) == []
            assert not await other.delete(id)
            for attempt in (other.append(id, 2), other.abort(id), _held(other, id)):
                with pytest.raises(NotFound):
                    await attempt
        assert await _held(red, id) == [1]
