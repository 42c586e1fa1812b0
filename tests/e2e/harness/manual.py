"""Reads the tables, headings and links of the manual's Markdown."""

import re
from collections import Counter

FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
SPAN = re.compile(r"`([^`\n]+)`")
TARGET = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)|\b(?:src|href)=\"([^\"]+)\"", re.MULTILINE)


def rows(page, first_column):
    """The rows of every table whose first column has this title, as dicts keyed by column title."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", FENCED.sub("", page.read_text()), re.MULTILINE):
        titles, _, *body = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        if titles[0] == first_column:
            found += [dict(zip(titles, cells, strict=True)) for cells in body]
    assert found, f"{page} has no table of {first_column!r}"
    return found


def spans(cell):
    """The code spans (text between backticks) in a table cell."""
    return SPAN.findall(cell)


def link_targets(page):
    prose = SPAN.sub("", FENCED.sub("", page.read_text()))
    return ["".join(forms) for forms in TARGET.findall(prose)]


def anchors(page):
    """The anchors that GitHub generates from the page's headings."""
    found, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE):
        slug = re.sub(r"\]\(.*?\)|[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found
