"""URLs as people paste them, and servers that can't be used."""

import logging
import sys
import traceback
from pathlib import Path
from uuid import uuid4

import pytest

from onhand import ContextBuilder, Misconfigured, OnhandError
from tests.plugins.database.common import ITEMS, add, names, opened
from tests.support.engines import with_database
from tests.support.postgres import PASSWORD, free_port

pytestmark = pytest.mark.anyio


async def refusal(settings, caplog):
    """The error's text, after checking that nothing shows a password or fell back to SQLite."""
    caplog.set_level(logging.DEBUG)
    with pytest.raises(OnhandError) as caught:
        async with opened(settings, ITEMS):
            pass
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "hunter" not in shown
    assert PASSWORD not in shown
    assert not Path(settings["data_dir"]).exists()
    return str(caught.value)


def new_user(server, password, rights="SUPERUSER"):
    user = f"user_{uuid4().hex}"
    server.sql(f"CREATE ROLE {user} LOGIN {rights} PASSWORD '{password}'")
    return user


@pytest.mark.parametrize(
    "spelling",
    [
        "postgres://{rest}",
        "postgresql+psycopg://{rest}",
        "postgresql+asyncpg://{rest}",
        " postgresql://{rest}?sslmode=prefer&application_name=mine\r\n",
        "postgresql:///postgres?host=127.0.0.1&port={port}&user=onhand&password={password}",
    ],
)
async def test_pasted_urls_work(postgresql_settings, postgres_server, spelling):
    rest = postgres_server.url.partition("://")[2]
    url = spelling.format(rest=rest, port=postgres_server.port, password=PASSWORD)
    settings = with_database(postgresql_settings, url=url)
    async with opened(settings) as database:
        assert database.dialect == "postgresql"
    async with ContextBuilder(settings).build() as runtime:
        assert PASSWORD not in str(runtime.report())


@pytest.mark.parametrize("written", ["p%40ss%3A%23%C3%BC", "p@ss:#ü"])
async def test_a_password_may_hold_special_characters(
    postgresql_settings, postgres_server, written
):
    url = postgres_server.url_for(user=new_user(postgres_server, "p@ss:#ü"), password=written)
    async with opened(with_database(postgresql_settings, url=url), ITEMS) as database:
        assert await names(database) == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "Connection refused"),
        ("postgresql://me:x@hunter2@127.0.0.1:{port}/db", "Connection refused"),
        ("postgresql://127.0.0.1:{port}/db?password=hunter2", "Connection refused"),
        ("postgresql://me:12/hunter2@127.0.0.1:{port}/db", "write / as %2F"),
        ("postgresql://me:hunter?2@127.0.0.1:{port}/db", "? as %3F"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/db", "write % as %25"),
        ("postgresql://me:hunter2", "invalid port"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/db?sslmod=require", "sslmod"),
        ("mysql://me:hunter2@127.0.0.1:{port}/db", "neither a PostgreSQL database nor a SQLite"),
        ("", "neither a PostgreSQL database nor a SQLite"),
        ("sqlite:///:memory:", "neither a PostgreSQL database nor a SQLite"),
    ],
)
async def test_a_wrong_url_names_the_cause(sqlite_settings, caplog, url, cause):
    pytest.importorskip("psycopg")
    settings = with_database(sqlite_settings, url=url.format(port=free_port()))
    assert cause in await refusal(settings, caplog)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"password": "hunter2"}, "password authentication failed"),
        ({"database": "nowhere"}, '"nowhere" does not exist'),
        ({"database": "postgres?sslmode=require"}, "SSL was required"),
    ],
)
async def test_a_refused_login_names_the_cause(
    postgresql_settings, postgres_server, caplog, change, cause
):
    settings = with_database(postgresql_settings, url=postgres_server.url_for(**change))
    assert cause in await refusal(settings, caplog)


async def test_a_missing_driver_fails_the_build(sqlite_settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    settings = with_database(sqlite_settings, url=f"postgresql://127.0.0.1:{free_port()}/db")
    with pytest.raises(Misconfigured, match=r"psycopg package is missing.*\.\[postgres\]"):
        async with ContextBuilder(settings).build():
            pass


async def test_a_database_that_is_not_utf8_is_refused(postgresql_settings, postgres_server, caplog):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    settings = with_database(postgresql_settings, url=postgres_server.url_for(database="latin"))
    assert "has the encoding LATIN1" in await refusal(settings, caplog)


async def test_a_plain_user_needs_only_the_projects_schema(
    postgresql_settings, postgres_server, caplog
):
    user = new_user(postgres_server, "hunter2", rights="")
    url = postgres_server.url_for(user=user, password="hunter2")
    settings = with_database(postgresql_settings, url=url)
    schema = f"onhand_{settings['project']}"
    assert "permission denied for database" in await refusal(settings, caplog)
    postgres_server.sql(f"CREATE SCHEMA {schema}")
    assert f'may not use the schema "{schema}"' in await refusal(settings, caplog)
    postgres_server.sql(f"GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}")
    async with opened(settings, ITEMS) as database:
        await database.write(add("a"))
    assert postgres_server.sql(f"SELECT name FROM {schema}.items") == [("a",)]


async def test_a_sqlite_url_names_the_file(sqlite_settings, tmp_path):
    file = tmp_path / "my dätä" / "here.db"
    async with opened(with_database(sqlite_settings, url=f"sqlite:///{file}"), ITEMS):
        assert file.exists()
