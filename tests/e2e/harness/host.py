"""Checks what a test needs from its host. If it is missing, the test is skipped, or fails in CI."""

import os
import subprocess

import pytest


def lacks(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"this test needs {what}, and CI may not skip it", pytrace=False)
    pytest.skip(f"needs {what}")


def need_root():
    if os.geteuid() != 0:
        lacks("root")


def need_permitted(*command):
    """Tries the command, which should do nothing but ask for what the test will use."""
    words = [str(part) for part in command]
    try:
        subprocess.run(words, capture_output=True, text=True, check=True)
    except FileNotFoundError:
        lacks(f"the program `{words[0]}`")
    except subprocess.CalledProcessError as refusal:
        lacks(f"a host that permits `{' '.join(words)}` ({refusal.stderr.strip()})")
