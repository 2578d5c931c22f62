"""Counts the changelogs by day."""

from datetime import datetime, time, timedelta, tzinfo

from onhand.capabilities import Connection, TaskActivity

# Changes hold their values as JSON.
_KIND = """CASE
    WHEN field = 'created' THEN 'created'
    WHEN field = 'comment' AND old_value = 'null' THEN 'comments'
    WHEN field = 'status' AND new_value = '"in_progress"' THEN 'started'
    WHEN field = 'status' AND new_value = '"done"' THEN 'done'
    WHEN field = 'status' AND new_value = '"cancelled"' THEN 'cancelled' END"""


def count_by_day(db: Connection, tenant: str, days: int, timezone: tzinfo) -> list[TaskActivity]:
    today = datetime.fromtimestamp(db.now(), timezone).date()
    dates = [today + timedelta(offset) for offset in range(1 - days, 2)]
    # Python finds the midnights: SQLite knows no time zones, and not every day has 24 hours.
    midnights = [datetime.combine(date, time(), timezone).timestamp() for date in dates]
    spans = ", ".join(f"({n}, {midnights[n]}, {midnights[n + 1]})" for n in range(days))
    rows = db.all(
        f"WITH spans (n, since, until) AS (VALUES {spans})"
        f" SELECT n, {_KIND}, COUNT(*) FROM spans CROSS JOIN onhand_tasks_changes"
        " WHERE tenant = ? AND changed_at >= CAST(since AS {real})"
        " AND changed_at < CAST(until AS {real}) GROUP BY 1, 2",
        tenant,
    )
    counts: list[dict[str, int]] = [{} for _ in range(days)]
    for n, kind, count in rows:
        if kind:
            counts[n][kind] = count
    return [TaskActivity(dates[n], **counts[n]) for n in range(days)]
