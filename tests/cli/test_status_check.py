import json

from tests.support.cli import onhand
from tests.support.engines import with_database
from tests.support.postgres import PASSWORD

APP = """
import anyio
from onhand import Capability, ContextBuilder, provides
from onhand.capabilities import HealthCheck

class Cache(Capability, HealthCheck, name="cache"):
    is_shared = False
    async def check_health(self): pass

class Sick(Cache, name="sick"):
    async def check_health(self): raise OSError("[bold]no disk")

class Silent(Cache, name="silent"):
    async def check_health(self): await anyio.sleep_forever()

def offering(*kinds):
    builder = ContextBuilder(only=["database", "kv"] if kinds == (Cache,) else [])
    for kind in kinds:
        builder.value(kind, kind())
    return builder

with_cache = offering(Cache)
unhealthy = offering(Cache, Sick, Silent)
"""


def by_name(report):
    return {health["name"]: health for health in report["health"]}


def test_each_service_is_started_and_its_store_is_timed(engine_settings):
    done = onhand("status", "--check", "--json", settings=engine_settings, check=True)
    report = json.loads(done.stdout)
    health = by_name(report)
    assert health.keys() == {c["name"] for c in report["capabilities"] if c["available"]}
    for name in ("database", "kv"):
        assert health[name]["state"] == "ok"
        assert health[name]["shared"] is ("database" in engine_settings)
        assert health[name]["latency_ms"] > 0
    assert health["thread"]["state"] == "skipped"
    assert report["warnings"] == []
    assert PASSWORD not in done.stdout + done.stderr


def test_mixing_shared_and_local_stores_is_a_warning(postgresql_settings, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    done = onhand(
        "status", "--check", "--app", "app:with_cache", settings=postgresql_settings, cwd=tmp_path
    )
    assert done.returncode == 0
    assert "Warning: some stores are shared (database, kv) but" in done.stdout
    assert "on this machine alone (cache)" in done.stdout


def test_a_store_that_fails_or_never_answers_fails_the_check(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    done = onhand(
        "status", "--check", "--app", "app:unhealthy", settings={"start_timeout": 1}, cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (1, "error: not healthy: sick, silent\n")
    assert "OSError: [bold]no disk" in done.stdout
    assert "gave no answer in 1 s" in done.stdout


def test_a_refused_login_fails_the_check_without_showing_the_password(
    postgresql_settings, postgres_server
):
    settings = with_database(postgresql_settings, url=postgres_server.url_for(password="hunter2"))
    done = onhand("status", "--check", "--json", settings=settings)
    health = by_name(json.loads(done.stdout))
    assert done.returncode == 1
    assert "password authentication failed" in health["database"]["reason"]
    assert health["kv"]["state"] == "failed"
    assert "hunter2" not in done.stdout + done.stderr
