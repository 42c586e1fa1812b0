"""The examples, which check what they print, and the library as another crate's dependency."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import until
from harness.paths import REPOSITORY
from harness.share import ShareGroup

BUILD_SECONDS = 900
RUN_SECONDS = 120
# These take arguments. `cargo test` runs the first, test_produce_and_consume.py the second, and the third has
# its own test below.
TESTED_ELSEWHERE = {"key_value_store", "checkpointing_consumer", "job_queue"}
EMBEDDED_ENDING = "after a restart, the kitchen goes on at offset 2"


def output(*command, timeout=RUN_SECONDS, **options):
    return subprocess.check_output([str(part) for part in command], text=True, timeout=timeout, **options)


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in REPOSITORY.glob("examples/*.rs")} - TESTED_ELSEWHERE)
)
def test_an_example_runs_and_leaves_nothing_behind(binary, tmp_path, name):
    """`cargo test` and `cargo build --examples` build them."""
    assert output(binary.parent / "examples" / name, env=os.environ | {"TMPDIR": str(tmp_path)}, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_job_queue_example_finishes_its_jobs_after_the_commands_that_it_lists(binary, address, client):
    source = (REPOSITORY / "examples/job_queue.rs").read_text().replace("\\\n//!", "")
    for line in re.findall(r"^//! ringlane (.*)", source, re.MULTILINE):
        output(binary, *shlex.split(line), "--bootstrap", address)
    assert sorted(output(binary.parent / "examples/job_queue", address).splitlines()) == [
        '"flaky", try 1: Release',
        '"flaky", try 2: Accept',
        '"garbled", try 1: Reject',
        '"reminder", try 1: Accept',
        '"welcome", try 1: Accept',
    ]
    until(lambda: ShareGroup(client, "mailers").starts() == {("jobs", 0): 4}, "every job to be finished")
    assert client.read_values("failed-jobs") == [b"garbled"]


def snapshot(repository):
    """Commits the working tree elsewhere. The same sources give the same commit, which cargo builds once."""
    shutil.rmtree(repository, ignore_errors=True)
    fixed = {"NAME": "test", "EMAIL": "test@example.invalid", "DATE": "2000-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in fixed.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    output("git", "init", "--quiet", "--bare", repository, env=env)
    git = ["git", "--git-dir", repository, "--work-tree", REPOSITORY]
    output(*git, "add", "Cargo.toml", "src", "benches", "examples", env=env, cwd=REPOSITORY)
    output(*git, "commit", "--quiet", "--message", "Snapshot", env=env, cwd=REPOSITORY)
    return output(*git, "rev-parse", "HEAD", env=env).strip()


@pytest.mark.timeout(BUILD_SECONDS + RUN_SECONDS)
def test_a_crate_elsewhere_depends_on_ringlane_by_git_url_and_runs_the_embedded_example(binary):
    target = binary.parents[1]
    commit, url = snapshot(target / "snapshot.git"), (target / "snapshot.git").as_uri()
    # With the same lock file, profiles and target directory, only ringlane itself is built again.
    profiles = re.findall(
        r"^\[profile\..*\n(?:[^[\n].*\n)*", (REPOSITORY / "Cargo.toml").read_text(), re.MULTILINE
    )
    manifest = [
        '[package]\nname = "outsider"\nedition = "2024"\n',
        f'[dependencies]\nringlane = {{ git = "{url}", default-features = false }}\n',
        *profiles,
        "[profile.dev.package.ringlane]\nopt-level = 0\ndebug = false\n",
    ]
    source = f'source = "git+{url}#{commit}"\n'
    lock = re.sub(
        r'name = "ringlane"\nversion = .*\n',
        lambda it: it[0] + source,
        (REPOSITORY / "Cargo.lock").read_text(),
    )
    lock += '\n[[package]]\nname = "outsider"\nversion = "0.0.0"\ndependencies = ["ringlane"]\n'
    with tempfile.TemporaryDirectory() as directory:
        crate = Path(directory)
        (crate / "src").mkdir()
        (crate / "Cargo.toml").write_text("\n".join(manifest))
        (crate / "Cargo.lock").write_text(lock)
        shutil.copy(REPOSITORY / "examples/embedded_broker.rs", crate / "src/main.rs")
        said = output("cargo", "run", "--target-dir", target, cwd=crate, timeout=BUILD_SECONDS)
        assert source in (crate / "Cargo.lock").read_text()
    assert said.splitlines()[-1] == EMBEDDED_ENDING
