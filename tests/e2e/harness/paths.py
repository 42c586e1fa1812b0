"""Locations in the repository. Tests use these, so that they do not depend on their own location."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
E2E = REPOSITORY / "tests/e2e"
FIXTURES = E2E / "fixtures"
# Cargo's build directory, where scripts/tools.sh also installs the clients under test.
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
