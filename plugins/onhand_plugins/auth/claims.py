"""Turns a verified JWT's claims into an `Auth`."""

from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from onhand import Auth, InvalidInput, Org, User
from onhand.capabilities import InvalidCredentials
from onhand_plugins.auth.settings import ClaimNames


def caller_of(claims: Mapping[str, Any], names: ClaimNames, token: str) -> Auth:
    """The caller. A claim of the wrong shape is refused: skipping it could change the tenant."""
    rest = dict(claims)

    def take(name: str) -> str | None:
        rest.pop(name, None)
        return _text(_look_up(claims, name), name)

    if (user_id := take(names.user)) is None:
        raise InvalidCredentials(f"the token has no claim {names.user!r}")
    try:
        user = User(user_id, take(names.email), take(names.name), take(names.image))
        org_id = take(names.org)
        org_details = map(take, (names.org_slug, names.org_name, names.role, names.member))
        org = None if org_id is None else Org(org_id, *org_details)
    except InvalidInput as error:
        raise InvalidCredentials(f"in the token, {error.reason}") from None
    granted = _granted(_look_up(claims, names.permissions), names.permissions)
    # OAuth scopes such as "openid" grant nothing here, and stay among the claims.
    permissions = [entry for entry in granted if all(entry.rpartition(":"))]
    if permissions == granted:
        rest.pop(names.permissions, None)
    return Auth(user, org, "bearer", permissions, rest, token=SecretStr(token))


def _look_up(claims: Mapping[str, Any], name: str) -> object:
    if name in claims:  # a namespaced claim is a URL, dots and all
        return claims[name]
    found: object = claims
    for step in name.split("."):
        if found is None:
            break
        if not isinstance(found, Mapping):
            raise InvalidCredentials(f"the token's claim {name!r} is not inside an object")
        found = found.get(step)
    return found


def _text(value: object, name: str) -> str | None:
    if value is None or value == "":
        return None
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InvalidCredentials(f"the token's claim {name!r} is not a string")
    return str(value)


def _granted(value: object, name: str) -> list[str]:
    """The entries of a list, of a space-separated string, or of `{resource: [action, ...]}`."""
    if value is None:
        return []
    if isinstance(value, str):
        return value.split()
    if isinstance(value, Mapping):
        return [f"{key}:{action}" for key in value for action in _granted(value[key], name)]
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return value
    raise InvalidCredentials(f"the token's claim {name!r} is not a list of permissions")
