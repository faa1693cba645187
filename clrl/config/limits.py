"""YAML that is too deep or too large is refused as it is read, before any alias is expanded."""

import math
from typing import Any

from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import ScalarNode

from clrl.errors import InputError

MAX_DEPTH, MAX_WRITTEN, MAX_EXPANDED = 32, 150_000, 1_000_000
# Long text counts as several values.
_LETTERS_IN_A_VALUE = 32


class LimitedComposer(Composer):
    def __init__(self, loader: Any, most: int | None) -> None:
        """`most` takes the place of both limits on the number of values."""
        super().__init__(loader)
        self._most_written, self._most_expanded = most or MAX_WRITTEN, most or MAX_EXPANDED
        self._written, self._values, self._level, self._deepest = 0, 0, 0, 0.0
        # The values and the levels in each node that has an anchor.
        self._sizes: dict[int, tuple[int, float]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, values_before, deepest_before = self.parser.check_event(AliasEvent), self._values, self._deepest
        self._deepest = self._level = self._level + 1
        self._written += 1
        self._check()
        node = super().compose_node(parent, index)
        self._level -= 1
        if is_alias:
            # An alias to a node that is not finished lies inside that node, so it has no end.
            values, levels = self._sizes.get(id(node), (0, math.inf))
            self._values, self._deepest = self._values + values, self._level + levels
        else:
            self._values += 1 + (len(node.value) // _LETTERS_IN_A_VALUE if isinstance(node, ScalarNode) else 0)
            if node.anchor:
                self._sizes[id(node)] = self._values - values_before, self._deepest - self._level
        self._check()
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _check(self) -> None:
        if self._deepest > MAX_DEPTH:
            raise InputError(f"is nested deeper than the limit of {MAX_DEPTH}")
        if self._written > self._most_written:
            raise InputError(f"is over the limit of {self._most_written:,} keys and values")
        if self._values > self._most_expanded:
            raise InputError(f"its aliases expand to over the limit of {self._most_expanded:,} values")
