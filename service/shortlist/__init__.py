"""Shortlist turns a question into the few passages an LLM should read."""

import os

# These libraries report usage to their makers unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_XET_TELEMETRY_ENABLED="0")
