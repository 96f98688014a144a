"""The base of every section of the configuration."""

import os

from pydantic import BaseModel, ConfigDict

from shortlist.values.errors import SetupError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def read_secret(variable: str) -> str:
    """Secrets come from the environment, never from the file."""
    secret = os.environ.get(variable, "").strip()
    if not secret:
        # The name is not shown unless it looks like one: people paste the key itself here.
        shown = variable if variable.isidentifier() and variable.isupper() else "named by a `…_env` setting"
        raise SetupError(f"the environment variable {shown} is not set")
    return secret
