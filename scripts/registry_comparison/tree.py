"""What the generators share. Each schema is a JSON tree."""

from collections.abc import Iterator
from random import Random
from typing import Any

Node = dict[str, Any]
NAMES = "abcde"


def nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []:
        yield from nodes(child)


def some(random: Random, items: Any, least: int = 1) -> list[Any]:
    return random.sample(list(items), random.randint(least, min(3, len(items))))


def vary(random: Random, node: Node, key: str, values: list[Any]) -> None:
    """Gives the key another of the values, or removes it."""
    value = random.choice([it for it in [*values, None] if it != node.get(key)])
    node.update({key: value}) if value is not None else node.pop(key)
