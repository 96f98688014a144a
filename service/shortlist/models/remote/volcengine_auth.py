"""Signs a request with a Volcengine access-key pair (its HMAC-SHA256 scheme, a relative of AWS's version 4)."""

import hashlib
import hmac
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote

import httpx

_ALGORITHM = "HMAC-SHA256"
# What the knowledge-base service is called in signatures.
_SERVICE = "air"


@dataclass(frozen=True, slots=True)
class Signer:
    access_key: str
    secret_key: str = field(repr=False)
    region: str

    def headers(self, url: httpx.URL, body: bytes, now: datetime) -> dict[str, str]:
        """For a POST of JSON. `now` is in UTC."""
        signed = {
            "content-type": "application/json",
            "host": url.netloc.decode(),
            "x-content-sha256": hashlib.sha256(body).hexdigest(),
            "x-date": now.strftime("%Y%m%dT%H%M%SZ"),
        }
        names = ";".join(signed)
        query = "&".join(f"{quote(name, '')}={quote(value, '')}" for name, value in sorted(url.params.multi_items()))
        lines = [f"{name}:{value}" for name, value in signed.items()]
        canonical = "\n".join(["POST", quote(url.path), query, *lines, "", names, signed["x-content-sha256"]])
        scope = [now.strftime("%Y%m%d"), self.region, _SERVICE, "request"]
        key = self.secret_key.encode()
        for part in scope:
            key = hmac.digest(key, part.encode(), "sha256")
        statement = [_ALGORITHM, signed["x-date"], "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()]
        signature = hmac.digest(key, "\n".join(statement).encode(), "sha256").hex()
        credential = "/".join([self.access_key, *scope])
        return signed | {
            "authorization": f"{_ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature={signature}"
        }
