"""The `database` section of the settings."""

from pathlib import Path

from pydantic import Field, SecretStr

from onhand import CoreSettings, Misconfigured, Settings


class DatabaseSettings(Settings, section="database"):
    """`timeout` is how long an operation may wait; `poll_interval`, how often watchers look."""

    url: SecretStr | None = None
    timeout: float = Field(default=30, gt=0)
    poll_interval: float = Field(default=0.1, gt=0)

    def sqlite_path(self, core: CoreSettings) -> Path:
        """The SQLite file: the one that `url` names, or the project's in the data folder."""
        if self.url is None:
            return core.data_dir / f"{core.project}.sqlite3"
        scheme, _, path = self.url.get_secret_value().partition(":///")
        if scheme != "sqlite" or path in ("", ":memory:"):
            raise Misconfigured(
                "database.url does not name a SQLite file", fix="write it as sqlite:///path"
            )
        return self.path_from("url", path)
