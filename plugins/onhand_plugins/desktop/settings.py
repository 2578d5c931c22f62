"""The `desktop` section of the settings."""

import re
from typing import Annotated

from pydantic import AfterValidator, AnyUrl, Field, UrlConstraints

from onhand import Settings


def _one_host(url: AnyUrl) -> AnyUrl:
    # Chromium would take "*" or ";" in a host as part of the rule that the host is put in.
    if not re.fullmatch(r"\w[\w.-]*|\[[0-9a-f:]+\]", url.host or ""):
        raise ValueError("it must name one host, without wildcards")
    if url.username or url.password:
        raise ValueError("it must not hold a user name or password")
    return url


def _no_path(url: AnyUrl) -> AnyUrl:
    if url.path not in (None, "/") or url.query or url.fragment:
        raise ValueError("an origin has no path: all of it would be allowed")
    return url


Address = Annotated[
    AnyUrl, UrlConstraints(allowed_schemes=["http", "https"]), AfterValidator(_one_host)
]
Origin = Annotated[
    AnyUrl,
    UrlConstraints(allowed_schemes=["http", "https", "ws", "wss"]),
    AfterValidator(_one_host),
    AfterValidator(_no_path),
]


class DesktopSettings(Settings, section="desktop"):
    """`settle` is how many quiet seconds end a check of the preview; `timeout` limits its load."""

    preview_url: Address | None = None
    allowed_origins: tuple[Origin, ...] = ()
    browser: str | None = None
    browser_sandbox: bool = True
    settle: float = Field(default=0.3, ge=0)
    timeout: float = Field(default=30, gt=0)
    allow_tenants: bool = False
