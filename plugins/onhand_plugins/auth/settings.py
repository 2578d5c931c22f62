"""The `auth` section of the settings."""

from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from onhand import Settings

# RFC 7518 wants a secret at least as long as the hash.
SECRET_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
PUBLIC_KEY_ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)


class ClaimNames(BaseModel):
    """Where a JWT says what: a claim's name, or a dotted path into nested claims."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    user: str = "sub"
    email: str = "email"
    name: str = "name"
    image: str = "picture"
    org: str = "org_id"
    org_slug: str = "org_slug"
    org_name: str = "org_name"
    role: str = "org_role"
    member: str = "org_member_id"
    permissions: str = "permissions"


class AuthSettings(Settings, section="auth"):
    """JWTs are accepted once `jwt_secret` or `jwks_url` is set. Times are in seconds."""

    jwt_secret: SecretStr | None = None
    jwks_url: str | None = None
    issuer: str | None = Field(default=None, min_length=1)
    audience: tuple[str, ...] | str = ()
    algorithms: tuple[str, ...] | str = ()
    leeway: float = Field(default=0, ge=0, le=3600)
    claims: ClaimNames = ClaimNames.model_construct()  # building a validator would slow each start
    jwks_ttl: float = Field(default=300, gt=0)
    jwks_grace: float = Field(default=3600, ge=0)
    jwks_cooldown: float = Field(default=5, ge=0)
    jwks_timeout: float = Field(default=5, gt=0)
    session_cookie: str | None = None
    sweep_interval: float = Field(default=3600, gt=0)

    @property
    def accepts_jwt(self) -> bool:
        return self.jwt_secret is not None or self.jwks_url is not None

    @property
    def allowed_algorithms(self) -> tuple[str, ...]:
        """The only algorithms that a token may name."""
        return tuple(self.algorithms) or (("RS256",) if self.jwks_url else ("HS256",))

    @field_validator("audience", "algorithms")
    @classmethod
    def _one_or_several(cls, value: tuple[str, ...] | str) -> tuple[str, ...]:
        return (value,) if isinstance(value, str) else value

    def model_post_init(self, _context: object) -> None:
        if self.jwt_secret is not None and self.jwks_url is not None:
            raise ValueError("set jwt_secret or jwks_url, not both")
        if self.jwt_secret is not None:
            self._check_secret(self.jwt_secret)
        elif self.jwks_url is not None:
            self._check_jwks(self.jwks_url)
        elif self.issuer or self.audience or self.algorithms:
            raise ValueError("issuer, audience and algorithms need a jwt_secret or a jwks_url")

    def _check_secret(self, secret: SecretStr) -> None:
        for algorithm in self.allowed_algorithms:
            if (needed := SECRET_BYTES.get(algorithm)) is None:
                raise ValueError(
                    f"jwt_secret works with {', '.join(SECRET_BYTES)}, not {algorithm}"
                )
            if len(secret.get_secret_value().encode()) < needed:
                raise ValueError(f"jwt_secret must have at least {needed} bytes for {algorithm}")
        if "-----BEGIN" in secret.get_secret_value():
            raise ValueError("jwt_secret is a shared secret; a public key comes from jwks_url")

    def _check_jwks(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("https", "http") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("jwks_url must be an https or http URL, without a user or password")
        if self.issuer is None:
            raise ValueError("jwks_url needs an issuer, since one set of keys may sign for many")
        for algorithm in self.allowed_algorithms:
            if algorithm not in PUBLIC_KEY_ALGORITHMS:
                known = ", ".join(PUBLIC_KEY_ALGORITHMS)
                raise ValueError(f"jwks_url works with {known}, not {algorithm}")
