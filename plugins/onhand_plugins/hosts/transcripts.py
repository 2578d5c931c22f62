"""`Transcripts` in SQL: a row for each part of a session, and one for each entry."""

from collections.abc import Callable, Sequence

from onhand.capabilities import Connection, OwnedBy, Schema, Transcripts
from onhand.toolkit import check_name, check_text
from onhand_plugins.hosts.base import OnDatabase, check_size

MAX_PATH_BYTES = 512

SCHEMA = Schema(
    "onhand.transcripts",
    tables=["onhand_transcripts", "onhand_transcripts_entries"],
    owners={"onhand_transcripts": OwnedBy(), "onhand_transcripts_entries": OwnedBy()},
    migrations=[
        [
            """CREATE TABLE onhand_transcripts (
                tenant {text} NOT NULL, project {text} NOT NULL, session_id {text} NOT NULL,
                part {text} NOT NULL, next_position {integer} NOT NULL,
                updated_at {real} NOT NULL, summary {blob},
                PRIMARY KEY (tenant, project, session_id, part))""",
            """CREATE TABLE onhand_transcripts_entries (
                tenant {text} NOT NULL, project {text} NOT NULL, session_id {text} NOT NULL,
                part {text} NOT NULL, position {integer} NOT NULL, id {text}, data {blob} NOT NULL,
                PRIMARY KEY (tenant, project, session_id, part, position),
                FOREIGN KEY (tenant, project, session_id, part)
                    REFERENCES onhand_transcripts ON DELETE CASCADE)""",
            """CREATE UNIQUE INDEX onhand_transcripts_entries_by_id
                ON onhand_transcripts_entries (tenant, project, session_id, part, id)
                WHERE id IS NOT NULL""",
        ]
    ],
)

SESSION = "tenant = ? AND project = ? AND session_id = ?"
PART = f"{SESSION} AND part = ?"
# This also locks the part's row, which is what makes its appends serial.
RESERVE = """INSERT INTO onhand_transcripts AS old VALUES (?, ?, ?, ?, ?, {now}, NULL)
    ON CONFLICT (tenant, project, session_id, part) DO UPDATE
    SET next_position = old.next_position + excluded.next_position, updated_at = excluded.updated_at
    RETURNING next_position, summary"""
INSERT = """INSERT INTO onhand_transcripts_entries VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (tenant, project, session_id, part, id) WHERE id IS NOT NULL
    DO UPDATE SET data = excluded.data"""
SUMMARIZE = f"UPDATE onhand_transcripts SET summary = ? WHERE {PART}"


class DatabaseTranscripts(OnDatabase, Transcripts):
    async def append(
        self,
        project: str,
        session_id: str,
        part: str,
        entries: Sequence[tuple[str | None, bytes]],
        summarize: Callable[[bytes | None], bytes] | None = None,
    ) -> None:
        key = self._part(project, session_id, part)
        for entry_id, data in entries:
            check_size(len(data), "a transcript's entry")
            if entry_id is not None:
                check_name(entry_id, "the id of a transcript's entry")

        def write(db: Connection) -> None:
            [(end, summary)] = db.all(RESERVE, *key, len(entries))
            numbered = enumerate(entries, end - len(entries))
            db.defer_many(INSERT, [(*key, position, *entry) for position, entry in numbered])
            if summarize is not None:
                summary = summarize(summary)
                check_size(len(summary), "a transcript's summary")
                db.defer(SUMMARIZE, summary, *key)

        if entries:
            await self._database.write_in_turn(write, ("transcript", key))

    async def load(self, project: str, session_id: str, part: str) -> list[bytes]:
        sql = f"SELECT data FROM onhand_transcripts_entries WHERE {PART} ORDER BY position"
        key = self._part(project, session_id, part)
        return [data for (data,) in await self._database.read(lambda db: db.all(sql, *key))]

    async def list_sessions(self, project: str) -> list[tuple[str, float, bytes | None]]:
        sql = """SELECT session_id, updated_at, summary FROM onhand_transcripts
            WHERE tenant = ? AND project = ? AND part = '' ORDER BY session_id"""
        key = self._project(project)
        return await self._database.read(lambda db: db.all(sql, *key))

    async def list_parts(self, project: str, session_id: str) -> list[str]:
        sql = f"SELECT part FROM onhand_transcripts WHERE {SESSION} AND part <> '' ORDER BY part"
        key = self._session(project, session_id)
        return [part for (part,) in await self._database.read(lambda db: db.all(sql, *key))]

    async def delete(self, project: str, session_id: str, part: str | None = None) -> None:
        if part is None:
            where, key = SESSION, self._session(project, session_id)
        else:
            where, key = PART, self._part(project, session_id, part)
        sql = f"DELETE FROM onhand_transcripts WHERE {where}"
        await self._database.write(lambda db: db.execute(sql, *key), quick=True)

    def _project(self, project: str) -> tuple[str, ...]:
        return self._tenant, check_text(project, "a project's key", MAX_PATH_BYTES)

    def _session(self, project: str, session_id: str) -> tuple[str, ...]:
        return *self._project(project), check_name(session_id, "a session's id")

    def _part(self, project: str, session_id: str, part: str) -> tuple[str, ...]:
        check_text(part, "the name of a session's part", MAX_PATH_BYTES)
        return *self._session(project, session_id), part
