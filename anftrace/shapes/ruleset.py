"""An engine's shape rules, by operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from anftrace.shapes.claims import UNSURE
from anftrace.shapes.codes import operator_code
from anftrace.shapes.conditions import only_if, record
from anftrace.shapes.demands import Clash
from anftrace.shapes.sizes import Unknown

Result = TypeVar("Result")
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class RuleSet(Generic[Result]):
    """A rule takes the arguments that its engine gives it, makes its demands, and returns a `Result`."""

    def __init__(self) -> None:
        self._rules: dict[str, Callable[..., Result]] = {}

    def register(self, names: str) -> Callable[[_Rule], _Rule]:
        """A decorator for the rule of these operators, whose names are separated by white space."""

        def add(rule: _Rule) -> _Rule:
            self._rules.update(dict.fromkeys(names.split(), rule))
            return rule

        return add

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __contains__(self, name: str) -> bool:
        return name in self._rules

    def __getitem__(self, name: str) -> Callable[..., Result]:
        return self._rules[name]

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Result | None:
        """The rule's result, or None if there is no rule or it can't tell. Raises `Clash`, with a code.

        After None, what the operator needs of named sizes is not known, and a check tries numbers.
        """
        try:
            if rule := self._rules.get(name):
                return rule(*args, **kwargs)
        except Unknown:
            pass
        except Clash as clash:
            clash.code = clash.code or operator_code(name.rpartition(".")[2])
            raise
        record(UNSURE)
        return None

    def replay(self, name: str, /, *args: Any, **kwargs: Any) -> Result | None:
        """The result again, to read origins from. It records no condition, and a clash gives None."""
        try:
            with only_if(False):
                return self.apply(name, *args, **kwargs)
        except Clash:
            return None

    def explain(self, name: str, /, *args: Any, **kwargs: Any) -> Clash | None:
        """The clash that the rule finds, for an engine whose runtime has refused the call."""
        try:
            self.apply(name, *args, **kwargs)
        except Clash as clash:
            return clash.with_traceback(None)
        return None
