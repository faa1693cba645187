"""Where YAML would read something other than what a person meant by it."""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from typing import Any

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from clrl.errors import InputError, folded
from clrl.settings import DOTTED, Dotted

_TAG = "tag:yaml.org,2002:"
# What lies under these goes to an environment as it is, so no type of ours says what it must mean.
_UNTYPED = {"kwargs", "wrappers"}
_TEXT_PLACES = {("name",), ("description",), ("tasks", "name")}
_OLD_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class Constructor(SafeConstructor):
    """Has constructors of its own, so that other users of the library do not get ours."""


Constructor.add_constructor("!dotted", lambda constructor, node: Dotted(node.value))


def as_meant(root: Node, keys: tuple[str, ...]) -> Node:
    """`keys` lead to `root`. Nodes are made anew, since an alias can put one in places of several kinds."""

    @cache
    def read(node: Any, keys: tuple[str, ...]) -> Node:
        if isinstance(node, ScalarNode):
            return node if node.style else _plain_scalar(node, keys)
        if node.flow_style:
            _check_separators(node)
        if isinstance(node, SequenceNode):
            return SequenceNode(node.tag, [read(item, keys) for item in node.value], node.start_mark)
        _check_keys(node)
        pairs = [(key, read(item, (*keys, *_steps(key)))) for key, item in node.value]
        return MappingNode(node.tag, pairs, node.start_mark)

    return read(root, keys)


def _steps(key: Node) -> list[str]:
    return [] if key.value == "<<" else [folded(key.value)]


def _plain_scalar(node: ScalarNode, keys: tuple[str, ...]) -> ScalarNode:
    text, tag = node.value, node.tag
    if keys in _TEXT_PLACES and tag != f"{_TAG}null":
        # 1.10 and 007 are not numbers here, and an accent is the same however it was typed.
        text, tag = unicodedata.normalize("NFC", text), f"{_TAG}str"
    elif text == "None":
        tag = f"{_TAG}null"
    elif text.lower() in _OLD_BOOLEANS and _UNTYPED.intersection(keys):
        raise _mistake(node, f"{text} is text in YAML. Write {_OLD_BOOLEANS[text.lower()]}, or put it in quotes")
    elif DOTTED.fullmatch(text):
        tag = "!dotted"
    return ScalarNode(tag, text, node.start_mark)


def _check_keys(node: Node) -> None:
    """The library overlooks duplicates beside a merge, and does not name those whose values are equal."""
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, ScalarNode):
            raise _mistake(key, "a key must be plain text")
        if key.value in seen:
            raise _mistake(key, f'found duplicate key "{key.value}"')
        seen.add(key.value)


def _check_separators(node: Node) -> None:
    """Between brackets, a comma inside a number splits it, and a space between two numbers joins them."""
    is_list = isinstance(node, SequenceNode)
    items: list[Any] = node.value if is_list else [each for pair in node.value for each in pair]
    plain = [item for item in items if isinstance(item, ScalarNode) and not item.style]
    for item in plain if is_list else ():
        if re.fullmatch(r"\d+( +\d+)+", item.value):
            raise _mistake(item, f"[{item.value:.60}] needs commas between its numbers")
    for first, second in pairwise(plain):
        typed, is_tight = f"{first.value},{second.value}", second.start_mark.index - first.end_mark.index == 1
        if is_tight and re.fullmatch(r"-?(0|[1-9]\d*),0\d+" if is_list else r"-?\d+,\d+", typed):
            raise _mistake(first, f"{typed} is two values between brackets. Write a number as 1000 or 0.5")


def _mistake(node: Node, cause: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {cause}")
