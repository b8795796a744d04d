"""Every `WHEELYARD_*` variable, read once at start-up."""

import json
import os
import re
import socket
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ByteSize,
    Field,
    IPvAnyNetwork,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from wheelyard.core.addresses import hide_credentials, host_of
from wheelyard.core.errors import InputError
from wheelyard.core.group_roles import GroupRole, parse_group_roles
from wheelyard.core.retention import Retention
from wheelyard.core.targets import CPU, cuda_version_in
from wheelyard.core.upstreams import Upstreams

_PREFIX = "WHEELYARD_"
_Keep = Annotated[
    Retention, NoDecode, BeforeValidator(lambda value: Retention.parse(value) if isinstance(value, str) else value)
]
_Upstreams = Annotated[
    Upstreams, NoDecode, BeforeValidator(lambda value: Upstreams.parse(value) if isinstance(value, str) else value)
]
_GroupRoles = Annotated[
    tuple[GroupRole, ...],
    NoDecode,
    BeforeValidator(lambda value: parse_group_roles(value) if isinstance(value, str) else value),
]


def _issuer(text: str) -> str:
    """Providers show either their issuer or the address of its discovery document, so both are accepted."""
    url = text.strip().removesuffix("/.well-known/openid-configuration").rstrip("/")
    if not re.fullmatch(
        r"(https://[\w.-]+|http://(localhost|127\.0\.0\.1))(:[0-9]{1,5})?(/[\w./~%-]*)?", url, re.ASCII
    ):
        raise ValueError("write the provider's issuer as an https URL; http is accepted only for localhost")
    return url


def _web_prefix(text: str) -> str:
    if not (text.startswith(("http://", "https://")) and host_of(text)):
        raise ValueError(f"{hide_credentials(text)[:80]!r} is not the start of an http or https URL")
    # Without the slash, https://example.org would also match https://example.org.evil.test.
    return text if text.count("/") > 2 else f"{text}/"


_WebPrefix = Annotated[str, AfterValidator(_web_prefix)]


def _device(text: str) -> str:
    if (device := CPU if text.lower() == CPU else cuda_version_in(text)) is None:
        raise ValueError("write cpu=URL, or a CUDA version as in 12.8=URL, with commas between pairs")
    return device


_Device = Annotated[str, AfterValidator(_device)]


def _xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "wheelyard"


def _pairs_in(text: str) -> list[tuple[str, str]]:
    pairs = [pair.partition("=") for pair in text.replace(",", " ").split()]
    if not all(old and new for old, _, new in pairs):
        raise ValueError("write FROM=TO, with commas between pairs")
    return [(old, new) for old, _, new in pairs]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, populate_by_name=True, validate_default=True
    )

    data: Path = Field(default_factory=lambda: _xdg_folder("XDG_DATA_HOME", ".local/share"))
    cache: Path = Field(default_factory=lambda: _xdg_folder("XDG_CACHE_HOME", ".cache"))

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=1, le=65535)
    admin_token: SecretStr | None = None
    secret_key: SecretStr | None = None
    secret_key_file: Path | None = None
    open_reads: bool = False
    wheelhouse_role: Literal["admin", "build"] = "admin"
    writes_per_minute: PositiveInt = 20_000
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#@]+(/[\w.~/-]*)?$")
    host_names: Annotated[frozenset[str], NoDecode] = frozenset()
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], NoDecode] = (ip_network("127.0.0.0/8"), ip_network("::1"))
    published_on: str | None = None
    redis_url: str | None = None
    database_url: SecretStr | None = None
    storage_url: str | None = None
    s3_endpoint: str | None = Field(default=None, pattern=r"^https?://\S+$")
    log_format: Literal["text", "json"] = "text"
    heartbeat_file: Path | None = None

    oidc_issuer: Annotated[str, AfterValidator(_issuer)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_roles: _GroupRoles = ()
    oidc_groups_claim: str = "groups"
    oidc_name_claim: str = "preferred_username"
    oidc_scopes: Annotated[tuple[str, ...], NoDecode] = ()
    oidc_session_hours: float = Field(default=12, gt=0, le=24 * 90)

    gc_hours: float = Field(default=6, ge=0)
    audit_days: float = Field(default=400, ge=1, le=36_500)
    keep_wheels: _Keep = Retention.parse("90d")
    keep_wheelhouses: _Keep = Retention.parse("90d")
    forge_urls: Annotated[tuple[_WebPrefix, ...], NoDecode] = ()
    pull_index_days: float = Field(default=7, ge=0, le=3650)
    keep_logs: _Keep = Retention.parse("180d, 20GiB")
    keep_mirrors: _Keep = Retention.parse("30d, 50GiB")
    keep_caches: _Keep = Retention.parse("30d, 50GiB")
    keep_images: _Keep = Retention.parse("30d, 40")

    sandbox: Literal["auto", "docker", "bubblewrap"] = "auto"
    slots: PositiveInt = 1
    jobs: PositiveInt | None = None
    memory_limit: ByteSize | None = None
    disk_limit: ByteSize | None = None
    process_limit: PositiveInt = 4096
    timeout_seconds: PositiveFloat = 12 * 3600
    lease_seconds: float = Field(default=60, ge=1)
    most_attempts: PositiveInt = 3
    engine_timeout_seconds: PositiveFloat = 120
    disk_reserve: ByteSize = ByteSize(256 << 20)
    log_limit: ByteSize = Field(default=ByteSize(256 << 20), ge=1 << 16)
    compiler_cache_size: ByteSize = ByteSize(10 << 30)
    gpu: Literal["auto", "on", "off"] = "auto"
    docker_network: str = "bridge"
    engine_paths: Annotated[dict[str, str], NoDecode] = {}

    conda_channel: str = "conda-forge"
    debian_mirror: str | None = None
    python_index: str | None = None
    upstream_indexes: _Upstreams = Upstreams()
    pass_on_names: bool = True
    framework_indexes: Annotated[dict[_Device, tuple[_WebPrefix, ...]], NoDecode] = {}
    crate_index: str | None = None
    git_mirrors: Annotated[dict[str, str], NoDecode] = {}
    download_mirrors: Annotated[dict[_WebPrefix, tuple[_WebPrefix, ...]], NoDecode] = {}
    allowed_hosts: Annotated[frozenset[str], NoDecode] = frozenset()
    ca_bundle: Path | None = Field(
        default=None, validation_alias=AliasChoices("WHEELYARD_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
    )
    download_tries: PositiveInt = 5
    resolution_hours: float = Field(default=24, ge=0)

    @field_validator("data", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("database_url")
    @classmethod
    def _postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        form = r"postgres(ql)?(\+\w+)?://([^/@]*@)?([^/@:]*|\[[0-9a-fA-F:]+\])(:[0-9]+)?(/[^@]*)?"
        if url and not re.fullmatch(form, url.get_secret_value()):
            raise ValueError("write postgresql://USER:PASSWORD@HOST/NAME, with any @ or / in the password %-encoded")
        return url

    @field_validator("storage_url")
    @classmethod
    def _bucket(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"s3://[\w.-]+(/\S*)?", url):
            raise ValueError("write s3://BUCKET or s3://BUCKET/PREFIX; the server's address is WHEELYARD_S3_ENDPOINT")
        return url

    @field_validator("git_mirrors", "engine_paths", mode="before")
    @classmethod
    def _pairs(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.lstrip().startswith("{") else dict(_pairs_in(value))

    @field_validator("download_mirrors", "framework_indexes", mode="before")
    @classmethod
    def _url_lists(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("{"):
            return {prefix: [given] if isinstance(given, str) else given for prefix, given in json.loads(value).items()}
        pairs = _pairs_in(value)
        return {prefix: [mirror for each, mirror in pairs if each == prefix] for prefix, _ in pairs}

    @field_validator("forge_urls", mode="before")
    @classmethod
    def _urls(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("allowed_hosts", "host_names", mode="before")
    @classmethod
    def _hosts(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if "/" in value:
            raise ValueError("write host names with commas between them, not URLs")
        return value.lower().replace(",", " ").split()

    @field_validator("oidc_client_id", "oidc_roles")
    @classmethod
    def _goes_with_issuer(cls, value: object, info: ValidationInfo) -> object:
        if bool(value) != bool(info.data.get("oidc_issuer")):
            raise ValueError(
                "set all of WHEELYARD_OIDC_ISSUER, WHEELYARD_OIDC_CLIENT_ID and WHEELYARD_OIDC_ROLES, or none"
            )
        return value.strip() if isinstance(value, str) else value

    @field_validator("trusted_proxies", "oidc_scopes", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @property
    def own_url(self) -> str:
        """The site's URL, without a trailing slash, for use outside a request."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return (self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}").rstrip("/")


def load_settings(**overrides: object) -> Settings:
    """Read the environment. An override of None means "not given"."""
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings(**given)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        subject = f"--{name}" if name in given else _PREFIX + name.upper().removeprefix(_PREFIX)
        raise InputError(
            "bad-setting",
            f"{subject} is not valid: {problem['msg'].removeprefix('Value error, ')}.",
            "Correct it, or leave it out for the default. docs/settings.md lists every setting.",
        ) from None
