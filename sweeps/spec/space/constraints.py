"""`constraints`: arithmetic and comparisons over a trial's settings. Nothing in them can be called or run."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes

from sweeps.spec.reading.document import Document
from sweeps.spec.reading.yaml_reader import Location
from sweeps.spec.space.search_space import Space
from sweeps.spec.space.values import meaning
from trainables.config.fields import suggestion

_LONGEST = 500
_WORDS = {"true": True, "false": False, "null": None}


def _numbers_only(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError(f"{left!r} and {right!r} are not both numbers")
        return operation(left, right)

    return apply


# A power in floating point overflows at once, where one in integers would compute for ever.
_OPERATORS = DEFAULT_OPERATORS | {
    ast.Pow: math.pow,
    ast.Mult: _numbers_only(operator.mul),
    ast.Mod: _numbers_only(operator.mod),
}


class Constraint(ast.NodeTransformer):
    def __init__(
        self, document: Document, at: Location, text: str, space: Space, fixed: Mapping[str, Any], known: Iterable[str]
    ) -> None:
        """`fixed` holds the settings that are not parameters, by their meaning."""
        self.text, self._document, self._at, self._fixed, self._known = text, document, at, fixed, known
        self._by_meaning = {meaning(name): name for name in space.parameters}
        self._parameters: list[str] = []
        if len(text) > _LONGEST:
            raise document.error(at, f"a constraint may have at most {_LONGEST} characters. Split it")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = self.visit(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise document.error(
                at, f"{text!r} is not an expression. Write it like `batch_size * accumulation_steps <= 512`"
            ) from None
        self._evaluator = EvalWithCompoundTypes(operators=_OPERATORS, functions={})

    def visit_Call(self, node: ast.Call) -> ast.AST:
        raise self._document.error(
            self._at, "a call is not allowed. Use names, numbers, arithmetic, comparisons, and, or, not"
        )

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        if parameter := self._by_meaning.get(meaning(name)):
            self._parameters.append(parameter)
            return ast.Name(parameter)
        if meaning(name) in self._fixed or name in _WORDS:
            return ast.Constant(self._fixed.get(meaning(name), _WORDS.get(name)))
        hint = suggestion(name, [*self._by_meaning.values(), *self._known])
        raise self._document.error(self._at, f"`{name}` is not a parameter or a setting (text needs quotes). {hint}")

    visit_Attribute = visit_Name

    def holds(self, point: Mapping[str, Any]) -> bool:
        """True also where it names a parameter that does not apply."""
        if any(name not in point for name in self._parameters):
            return True
        self._evaluator.names = point
        try:
            result = self._evaluator.eval(self.text, previously_parsed=self._tree)
        except ArithmeticError:
            return False
        except Exception as error:
            raise self._document.error(
                self._at, f"{self.text!r} cannot be worked out ({error}). Compare like with like"
            ) from None
        if not isinstance(result, bool):
            raise self._document.error(self._at, f"{self.text!r} gives {result!r}, not true or false. Add a comparison")
        return result
