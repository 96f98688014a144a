"""Runs commands with a network, or a disk, of their own."""

import subprocess

import pytest


def unshared(*flags):
    """The start of a command that runs in new namespaces. Skips the test where Linux does not allow that."""
    command = ["unshare", "--map-root-user", *flags]
    try:
        subprocess.run([*command, "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs Linux user namespaces")
    return command
