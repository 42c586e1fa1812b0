"""The list of expected failures keeps its own rules."""

import re

from verdicts import LIKE_KAFKA, entries, surprises

from harness.paths import REPOSITORY

MANUAL = REPOSITORY / "docs/reference/compatibility.md"


def test_each_reason_is_kafkas_own_failure_or_a_feature_that_the_manual_lists_as_absent():
    section = MANUAL.read_text().split("## What is absent")[1].split("\n## ")[0]
    absent = set(re.findall(r"^\| (.+?) \|", section, re.MULTILINE))
    assert {why for _, _, why in entries()} - absent == {LIKE_KAFKA}


def test_an_unlisted_failure_or_skip_and_a_listed_pass_are_all_surprises():
    expected = {"0001_multiobj": "passed", "0028_long_topicnames": "skipped"}
    assert surprises("librdkafka", expected) == {}
    unexpected = {"0001_multiobj": "skipped", "0002_unkpart": "failed", "0028_long_topicnames": "passed"}
    assert surprises("librdkafka", unexpected) == unexpected
