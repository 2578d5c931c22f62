"""The top 10 of 100,000 vectors of 384 dimensions on SQLite, against sqlite-vec and bare numpy.

onhand's time includes checking for other processes' writes, and reading each hit's document and
metadata. Its vectors are in memory, as numpy's are; sqlite-vec's file is mapped into memory.
"""

import time

import apsw
import numpy as np
import sqlite_vec

from benchmarks.harness import Figure, duration, race, speedup
from onhand import ContextBuilder
from onhand.capabilities import VectorItem, Vectors

COUNT, DIMENSION, TOP, QUERIES, GROUPS = 100_000, 384, 10, 10, 10


def unit_vectors(count, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSION), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def open_sqlite_vec(path, points):
    """A table with a metadata column. On vectors of length 1, distance ranks as cosine does."""
    db = apsw.Connection(str(path))
    db.enable_load_extension(True)
    db.load_extension(sqlite_vec.loadable_path())
    db.pragma("mmap_size", 2**30)
    db.execute(f"CREATE VIRTUAL TABLE items USING vec0(embedding float[{DIMENSION}], grp integer)")
    with db:
        db.executemany(
            "INSERT INTO items (rowid, embedding, grp) VALUES (?, ?, ?)",
            ((n, point.tobytes(), n % GROUPS) for n, point in enumerate(points)),
        )
    return db


async def measure(folder):
    points, queries = unit_vectors(COUNT, 0), unit_vectors(QUERIES, 1)
    exact = (points.astype(np.float64) @ queries.T).T
    best = [np.argsort(-scores)[:TOP].tolist() for scores in exact]
    best_in_group = [(np.argsort(-scores[::GROUPS])[:TOP] * GROUPS).tolist() for scores in exact]
    peer = open_sqlite_vec(folder / "peer.db", points)

    def checked(search, expected):
        async def run():
            assert [await search(query) for query in queries] == expected

        return run

    async def with_sqlite_vec(query):
        sql = "SELECT rowid FROM items WHERE embedding MATCH ? AND k = ? AND grp = 0"
        return [n for (n,) in peer.execute(sql, (query.tobytes(), TOP))]

    async def with_numpy(query):
        scores = points @ query
        top = np.argpartition(scores, -TOP)[-TOP:]
        return top[np.argsort(-scores[top])].tolist()

    async with ContextBuilder({"data_dir": folder / "onhand"}).build() as runtime:
        vectors = await runtime.require(Vectors)
        for start in range(0, COUNT, 1000):
            items = [
                VectorItem(str(n), f"document {n}", {"group": n % GROUPS}, points[n])
                for n in range(start, start + 1000)
            ]
            await vectors.upsert("items", items)

        async def unfiltered(query):
            return [int(hit.key) for hit in await vectors.search("items", query)]

        async def filtered(query):
            return [int(h.key) for h in await vectors.search("items", query, where={"group": 0})]

        start = time.perf_counter()
        assert await filtered(queries[0]) == best_in_group[0]
        first = time.perf_counter() - start

        times = await race(
            {
                "onhand": checked(filtered, best_in_group),
                "sqlite-vec": checked(with_sqlite_vec, best_in_group),
            }
        )
        what = f"Top {TOP} of {COUNT:,} x {DIMENSION}"
        yield speedup(f"{what} with a 10% filter", times, "sqlite-vec", QUERIES, at_least=2)

        times = await race(
            {"onhand": checked(unfiltered, best), "numpy": checked(with_numpy, best)}
        )
        ours, theirs = times["onhand"] / QUERIES, times["numpy"] / QUERIES
        detail = f"{duration(ours)} against {duration(theirs)}"
        yield Figure(f"{what}, against numpy", ours / theirs, "times as long", detail, at_most=1.5)
        yield Figure("A process's first search of them", first, "s", "it loads the vectors")
    peer.close()
