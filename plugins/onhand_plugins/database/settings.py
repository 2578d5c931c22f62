"""The `database` section of the settings."""

import re
from pathlib import Path

from pydantic import Field, SecretStr

from onhand import CoreSettings, Misconfigured, Settings

_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_HOST = r"(\[[^\]]*\]|[^:,\[\]]*)(:\d*)?"
_HOSTS = re.compile(rf"{_HOST}(,{_HOST})*")


class DatabaseSettings(Settings, section="database"):
    """`timeout` is how long an operation may wait; `poll_interval`, how often watchers look.

    `pool_size` is how many PostgreSQL connections may work at once.
    """

    url: SecretStr | None = None
    timeout: float = Field(default=30, gt=0, le=86_400)
    poll_interval: float | None = Field(default=None, gt=0)
    pool_size: int = Field(default=10, gt=0, le=1000)

    @property
    def is_postgres(self) -> bool:
        return _POSTGRES_SCHEME.match(self._url) is not None

    def sqlite_path(self, core: CoreSettings) -> Path:
        """The SQLite file: the one that `url` names, or the project's in the data folder."""
        if self.url is None:
            return core.data_dir / f"{core.project}.sqlite3"
        scheme, _, path = self._url.partition(":///")
        if scheme != "sqlite" or path in ("", ":memory:"):
            raise Misconfigured(
                "database.url names neither a PostgreSQL database nor a SQLite file",
                fix="write it as postgresql://user:password@host/database or sqlite:///path",
            )
        return self.path_from("url", path)

    def postgres_url(self) -> SecretStr:
        """`url` as libpq spells it."""
        login, place = self._postgres_parts()
        return SecretStr(f"postgresql://{login.replace('@', '%40')}{'@' if login else ''}{place}")

    def postgres_place(self) -> str:
        """The server and the database, without anything that could be secret."""
        return f"postgresql://{self._postgres_parts()[1].partition('?')[0]}"

    @property
    def _url(self) -> str:
        return self.url.get_secret_value().strip() if self.url else ""

    def _postgres_parts(self) -> tuple[str, str]:
        """What comes before the host, and the rest."""
        rest = self._url.partition("://")[2]
        login = re.split("[/?]", rest)[0].rpartition("@")[0]
        place = rest.removeprefix(f"{login}@")
        # Otherwise part of a password could be taken for the host, and be shown in an error.
        if "@" in place or not _HOSTS.fullmatch(re.split("[/?]", place)[0]):
            raise Misconfigured(
                "database.url has an invalid port, or a special character in an unclear place",
                fix="in a password or an option, write / as %2F, ? as %3F and @ as %40",
            )
        return login, place
