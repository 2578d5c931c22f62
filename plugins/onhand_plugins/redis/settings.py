"""The `redis` section of the settings."""

import re
from urllib.parse import SplitResult, urlsplit

from pydantic import Field, SecretStr

from onhand import Misconfigured, Settings

SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "valkey": "redis",
    "valkeys": "rediss",
    "unix": "unix",
}


class RedisSettings(Settings, section="redis"):
    """`timeout` is how long a call may take; `connections`, how many each service opens at most."""

    url: SecretStr | None = None
    timeout: float = Field(default=10, gt=0)
    connections: int = Field(default=8, gt=0)
    poll_interval: float = Field(default=0.5, gt=0)
    sweep_interval: float = Field(default=60, gt=0)

    def driver_url(self) -> str:
        """The URL as redis-py spells it, password included."""
        parts = self._parts()
        return f"{SCHEMES[parts.scheme]}://{parts.netloc}{parts.path}?{parts.query}"

    def address(self) -> str:
        """The URL without its credentials and options, to show."""
        parts = self._parts()
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def _parts(self) -> SplitResult:
        """No error quotes the URL: where it is malformed, any part of it may be the password."""
        try:
            parts = urlsplit(self.url.get_secret_value().strip() if self.url else "")
            if parts.fragment or "@" in parts.path + parts.query or parts.port == 0:
                raise ValueError
        except ValueError:
            raise Misconfigured(
                "redis.url can't be split into a password, a host and a port",
                fix="check the port, and percent-encode any of / ? # [ ] @ in the password",
            ) from None
        if parts.scheme not in SCHEMES or not (
            parts.path if parts.scheme == "unix" else parts.hostname
        ):
            raise Misconfigured(
                "redis.url does not name a Redis server",
                fix="write it as redis://host:port, rediss://host:port or unix:///path",
            )
        if parts.scheme != "unix" and not re.fullmatch(r"/?[0-9]*/?", parts.path):
            raise Misconfigured(
                "redis.url has a path that is not a database's number", fix="end it in /0, say"
            )
        return parts
