"""The `[server]` section of the configuration, which every front shares."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from shortlist.gate.auth import Keyring
from shortlist.values.addresses import is_loopback, split_address
from shortlist.values.errors import SetupError
from shortlist.values.settings import Address, AddressOrOff, Section


class ServerSettings(Section):
    listen: Address = "127.0.0.1:50051"
    allow_anonymous: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    max_in_flight: int = Field(1_024, ge=2)
    shutdown_grace_s: float = Field(10, ge=0)
    max_connection_age_s: float = Field(300, ge=1, le=1_000_000)
    http_listen: AddressOrOff = ""
    http_hosts: tuple[str, ...] = ()
    # Haystack's rankers, the least patient callers, give up after 5 s.
    http_timeout_ms: int = Field(4_000, ge=1)
    http_outage: Literal["unranked", "error"] = "unranked"
    http_read_timeout_s: float = Field(30, gt=0)

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_cert or self.tls_key or self.tls_client_ca) and not (self.tls_cert and self.tls_key):
            raise ValueError("TLS needs both tls_cert and tls_key")
        return self


def refuse_open_access(settings: ServerSettings, keyring: Keyring) -> None:
    is_guarded = not keyring.is_empty or settings.tls_client_ca or settings.allow_anonymous
    for listen in filter(None, (settings.listen, settings.http_listen)):
        if not is_guarded and not is_loopback(split_address(listen)[0]):
            raise SetupError(
                f"refusing to listen on {listen}: anyone who can reach it could read and delete everything. "
                "Configure [keys] or server.tls_client_ca, or set SHORTLIST_SERVER__ALLOW_ANONYMOUS=true"
            )
