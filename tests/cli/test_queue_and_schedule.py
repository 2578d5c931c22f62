import json

import anyio
import pytest
from typer.testing import CliRunner

from onhand import ContextBuilder, InvalidInput, NotFound
from onhand.capabilities import Queue
from onhand.cli import app
from tests.support.cli import as_environment


@pytest.fixture
def run(sqlite_settings):
    """Runs a command in this process, which is far quicker than starting one for each step."""
    allowed = {"schedule": {"allowed_hosts": ["hooks.example"], "signing_secret": "s"}}
    runner = CliRunner(env=as_environment(sqlite_settings | allowed))

    def run(line, *more, **options):
        done = runner.invoke(app, [*line.split(), *more], catch_exceptions=False, **options)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def test_queue_is_published_to_configured_paused_and_deleted(run):
    first = run("queue publish jobs - --priority 2 --idempotency-key k", input='\ufeff{"a": 1}\r\n')
    assert run("queue publish jobs 2 --idempotency-key k") == first
    run("queue publish jobs --text --delay 600", "[red]\x1b")
    run("queue configure jobs --max-attempts 9 --ttl 500")
    run("queue configure jobs --reset ttl")
    run("queue pause jobs")
    shown = json.loads(run("queue show jobs"))
    keys = "max_attempts", "ttl", "paused", "ready", "delayed"
    assert [shown[key] for key in keys] == [9, None, True, 1, 1]
    [ready] = json.loads(run("queue messages jobs --state ready --json"))
    assert (ready["id"], ready["payload"], ready["priority"]) == (first.strip(), {"a": 1}, 2)
    assert '"[red]\\u001b"' in run("queue messages jobs")
    run("queue resume jobs")
    assert run("queue list").splitlines()[-1].split() == ["jobs", "worker", *"10100"]
    assert json.loads(run("queue list --json --tenant red")) == []
    run("queue delete jobs")
    with pytest.raises(NotFound):
        run("queue messages jobs")
    with pytest.raises(InvalidInput, match="--text"):
        run("queue publish jobs hello")


def test_subscribers_dead_letters_are_listed_replayed_and_purged(run, sqlite_settings):
    async def reject_all():
        async with ContextBuilder(sqlite_settings).build() as runtime:
            queue = await runtime.require(Queue)
            for message in await queue.receive_many("news", subscriber="audit"):
                await message.reject("no use")

    run("queue create news --pubsub")
    run("queue subscribe news audit")
    ids = [run(f"queue publish news {n}").strip() for n in range(3)]
    anyio.run(reject_all)
    assert run("queue dead news").count("no use") == 3
    with pytest.raises(InvalidInput, match="--all"):
        run("queue purge news")
    assert run("queue replay news", ids[1]) == "Replayed 1\n"
    assert run("queue purge news --all") == "Purged 2\n"
    assert [m["payload"] for m in json.loads(run("queue messages news --json"))] == [1]
    run("queue unsubscribe news audit")
    assert json.loads(run("queue messages news --json")) == []


def test_schedule_is_created_run_paused_and_deleted(run):
    made = run(
        "schedule create s --timezone Europe/Berlin --start-at 2100-03-27T00:00Z --queue jobs"
        " --url https://hooks.example/t0ken --payload 7 --cron",
        "15 2 * * *",
    )
    assert made == "Next run: 2100-03-27 02:15:00+01:00\n"
    assert run("schedule next s --count 2").splitlines()[1] == "2100-03-28 03:00:00+02:00"
    assert [d["status"] for d in json.loads(run("schedule run s --json"))] == [
        "succeeded",
        "pending",
    ]
    assert json.loads(run("queue messages jobs --json"))[0]["payload"] == 7
    for command in "show s", "list --json", "deliveries s":
        shown = run(f"schedule {command}")
        assert ("hooks.example" in shown, "t0ken" in shown) == (True, False)
    run("schedule pause s")
    assert "paused" in run("schedule list")
    run("schedule resume s")
    assert "2100-03-27" in run("schedule list")
    run("schedule create s --every 90 --command true --replace")
    assert "every 90 s" in run("schedule list")
    run("schedule delete s")
    with pytest.raises(NotFound):
        run("schedule show s")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [("--every 60", "--queue"), ("--queue q --at 2100-01-01T09:00", "no offset")],
)
def test_incomplete_schedule_is_refused_with_the_fix(run, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        run(f"schedule create s {options}")
