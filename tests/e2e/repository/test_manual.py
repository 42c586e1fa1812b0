"""The manual's links lead somewhere, and each guarantee cites tests that exist."""

import ast
import re

import pytest

from harness.manual import anchors, link_targets, rows
from harness.paths import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")])
CITATION = re.compile(r"\[`(\w+)`\]\(([^)]+)\)")
# The attributes of a function, and its name.
RUST_FUNCTION = re.compile(r"((?:^ *#\[.*\n)+) *fn (\w+)", re.MULTILINE)


def running_tests(path):
    """The names of the tests that a plain run takes from this file."""
    if not path.is_file():
        return set()
    if path.suffix == ".rs":
        functions = RUST_FUNCTION.findall(path.read_text())
        return {name for marks, name in functions if "#[test]" in marks and "#[ignore" not in marks}
    if not path.match("test_*.py"):
        return set()
    return {
        node.name
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef)
        and node.name.startswith("test_")
        and not any(re.match(r"pytest\.mark\.(skip|xfail)\b", ast.unparse(it)) for it in node.decorator_list)
    }


def unproven(page):
    """Each citation that is no test, and each promise whose proof is not a list of citations."""
    found = []
    for row in rows(page, "Area"):
        cited = CITATION.findall(row["Proof"])
        if not cited or CITATION.sub("", row["Proof"]).replace("<br>", "").strip():
            found.append(row["Promise"])
        found += [name for name, path in cited if name not in running_tests(page.parent / path)]
    return found


def broken_links(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    relative = [link for link in link_targets(page) if not re.match(r"[a-z]+:", link)]
    return [link for link in relative if not leads_somewhere(link)]


def test_every_guarantee_cites_tests_that_exist():
    assert unproven(REPOSITORY / "docs/reference/guarantees.md") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_citation_of_anything_but_a_running_test_is_caught(tmp_path):
    python = "def test_real(): ...\ndef helper(): ...\n# def test_gone(): ...\n"
    (tmp_path / "test_a.py").write_text(python + "@pytest.mark.skip\ndef test_skipped(): ...\n")
    (tmp_path / "uncollected.py").write_text("def test_elsewhere(): ...\n")
    rust = "#[test]\nfn real() {}\n#[inline]\nfn plain() {}\n#[test]\n#[ignore]\nfn ignored() {}\n"
    (tmp_path / "a.rs").write_text(rust)
    good = {"test_real": "test_a.py", "real": "a.rs"}
    bad = dict.fromkeys(["helper", "test_gone", "test_skipped", "test_rea"], "test_a.py")
    bad |= {"test_elsewhere": "uncollected.py", "plain": "a.rs", "ignored": "a.rs", "moved": "b.rs"}
    lines = [f"| a | p | [`{name}`]({path}) |" for name, path in (good | bad).items()]
    lines += ["| a | bare | |", "| a | unlinked | [`real`](a.rs)<br>`other` |"]
    page = tmp_path / "page.md"
    page.write_text("\n".join(["| Area | Promise | Proof |", "|---|---|---|", *lines, ""]))
    assert unproven(page) == [*bad, "bare", "unlinked"]


def test_a_link_to_a_missing_file_or_heading_is_caught(tmp_path):
    (tmp_path / "other.md").write_text("# `log dump PATH`\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#log-dump-path", "other.md#twice-1", "#own", "https://example.invalid/a#b"]
    bad = ["gone.md", "other.md#gone", "other.md#comment", "other.md#twice-2", "#twice"]
    page = tmp_path / "page.md"
    page.write_text("# Own\n`a[0](code)` " + " ".join(f"[`a`\nb]({link})" for link in good + bad))
    assert broken_links(page) == bad
