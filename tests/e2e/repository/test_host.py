"""A host that cannot run a test makes it fail in CI, and skips it elsewhere."""

import pytest

from harness.host import need_permitted


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
@pytest.mark.parametrize(
    ("command", "cause"),
    [(["sh", "-c", "echo not $0 >&2; false", "allowed"], "not allowed"), (["/no/unshare"], "/no/unshare")],
)
def test_a_refused_or_missing_command_fails_in_ci_and_skips_elsewhere(
    monkeypatch, ci, outcome, command, cause
):
    monkeypatch.setenv("CI", ci)
    # Both are caught, or a wrong skip would skip this test too.
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match=cause) as raised:
        need_permitted(*command)
    assert raised.type is outcome
