"""The base of every section of the configuration."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from shortlist.values.addresses import split_address
from shortlist.values.errors import SetupError


def _host_and_port(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_host_and_port)]
AddressOrOff = Annotated[str, AfterValidator(lambda address: address and _host_and_port(address))]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def read_secret(variable: str) -> str:
    """Secrets come from the environment or a file of their own, never from the configuration."""
    secret = os.environ.get(variable, "").strip()
    if not secret:
        # The name is not shown unless it looks like one: people paste the key itself here.
        shown = variable if variable.isidentifier() and variable.isupper() else "named by a `…_env` setting"
        raise SetupError(f"the environment variable {shown} is not set")
    return secret


def read_secret_file(path: Path, setting: str) -> list[str]:
    """One secret a line."""
    try:
        secrets = [line for line in map(str.strip, path.read_text("utf-8-sig", "replace").splitlines()) if line]
    except OSError as error:
        # Not its path: people paste the key itself here.
        raise SetupError(f"cannot read the file that {setting} names: {error.strerror}") from None
    if not secrets:
        raise SetupError(f"the file that {setting} names is empty")
    return secrets
