"""Parse a rule into a small tree. Python's parser reads the text; nothing is ever executed."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from priorsvm._data.checks import suggestion
from priorsvm.exceptions import RuleError

MOST_CHARACTERS = 20_000
MOST_DEPTH = 100
MOST_EXPONENT = 64

FUNCTIONS = ("abs", "sqrt", "log", "exp", "min", "max")
_KEYWORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "true": "1", "false": "0"}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_SPELLINGS = {"≤": "<=", "≥": ">=", "≠": "!=", "−": "-"}
_HINTS = {"&": "and", "|": "or", "~": "not", "!": "not", "^": "**", "=": "=="}
_TOKEN = re.compile(
    r"""(?P<space>\s+) | (?P<text>'[^']*'|"[^"]*") | (?P<quoted>`[^`]*`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>[^\W\d]\w*) | (?P<symbol>\*\*|[<>=!]=|[-+*/<>()\[\]{},≤≥≠−]) | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Node:
    """`op` is "column", "constant", "and", "or", "in", "not in", an operator or a function.

    `not` has been pushed down into the comparisons. `value` is a column's name, a constant, or
    the members of an `in`.
    """

    op: str
    parts: tuple[Node, ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()


@lru_cache(maxsize=256)
def parse(rule: str) -> Node:
    return _Parser(rule).parse()


class _Parser:
    def __init__(self, rule: str) -> None:
        self.rule = rule
        self.leaves: list[Node] = []

    def error(self, problem: str) -> RuleError:
        shown = self.rule if len(self.rule) <= 120 else self.rule[:117] + "..."
        return RuleError(f"Cannot read the rule {shown!r}: {problem}")

    def parse(self) -> Node:
        if len(self.rule) > MOST_CHARACTERS:
            raise self.error(
                f"it is longer than {MOST_CHARACTERS:,} characters. Split it into several."
            )
        source = " ".join(map(self.spell, _TOKEN.finditer(self.rule))).strip()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SyntaxWarning)
                tree = ast.parse(source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            if not isinstance(error, SyntaxError) or "nested" in error.msg:
                raise self.error(
                    f"it is nested more than {MOST_DEPTH} deep. Simplify it."
                ) from None
            raise self.error(
                "check its brackets and operators. A rule looks like \"age >= 60 and sex == 'f'\", "
                "with `backticks` around a column name that has spaces or signs."
            ) from None
        return self.condition(tree, False, 0)

    def spell(self, token: re.Match[str]) -> str:
        """Replace names and literals by placeholders, out of reach of Python's own rules."""
        kind, text = token.lastgroup, token.group()
        if kind == "other":
            hint = f"Write {_HINTS[text]!r}." if text in _HINTS else "Quote 'text' and `odd names`."
            raise self.error(f"unexpected {text!r} at character {token.start() + 1}. {hint}")
        if kind in ("space", "symbol"):
            return _SPELLINGS.get(text, text.strip())
        if kind == "name" and text.lower() in _KEYWORDS:
            text = _KEYWORDS[text.lower()]
            if not text.isdigit():
                return text
            kind = "number"
        if kind == "number":
            if not math.isfinite(float(text)):
                raise self.error(f"the number {text[:20]} is too large.")
            self.leaves.append(Node("constant", value=float(text)))
        elif kind == "text":
            self.leaves.append(Node("constant", value=text[1:-1]))
        else:
            self.leaves.append(Node("column", value=text.strip("`")))
        return f"_{len(self.leaves) - 1}"

    def deeper(self, depth: int) -> int:
        if depth >= MOST_DEPTH:
            raise self.error(
                f"it is nested more than {MOST_DEPTH} deep. Simplify it, or bracket long sums."
            )
        return depth + 1

    def condition(self, tree: ast.expr, negated: bool, depth: int) -> Node:
        depth = self.deeper(depth)
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not):
            return self.condition(tree.operand, not negated, depth)
        if isinstance(tree, ast.BoolOp):
            every = isinstance(tree.op, ast.And)
            parts = [self.condition(value, negated, depth) for value in tree.values]
        elif isinstance(tree, ast.Compare):
            every = True
            links = zip([tree.left, *tree.comparators], tree.ops, tree.comparators, strict=False)
            parts = [self.comparison(*link, negated, depth) for link in links]
        else:
            raise self.error(
                "each condition must be a comparison, such as age > 40 or smoker == 1."
            )
        return (
            parts[0] if len(parts) == 1 else Node("and" if every != negated else "or", tuple(parts))
        )

    def comparison(
        self, left: ast.expr, op: ast.cmpop, right: ast.expr, negated: bool, depth: int
    ) -> Node:
        subject = self.quantity(left, depth)
        if isinstance(op, ast.In | ast.NotIn):
            listed = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]
            members = [self.quantity(member, depth) for member in listed]
            if not members or any(member.op != "constant" for member in members):
                raise self.error("`in` needs a list of values, such as colour in ['red', 'blue'].")
            word = "in" if isinstance(op, ast.In) != negated else "not in"
            return Node(word, (subject,), tuple(member.value for member in members))
        symbol = _COMPARISONS[type(op)]
        return Node(
            _OPPOSITE[symbol] if negated else symbol, (subject, self.quantity(right, depth))
        )

    def quantity(self, tree: ast.expr, depth: int) -> Node:
        depth = self.deeper(depth)
        if isinstance(tree, ast.Name):
            return self.leaves[int(tree.id[1:])]
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub | ast.UAdd):
            sign = -1.0 if isinstance(tree.op, ast.USub) else 1.0
            operand = self.quantity(tree.operand, depth)
            if operand.op == "constant" and isinstance(operand.value, float):
                return Node("constant", value=sign * operand.value)
            return Node("*", (Node("constant", value=sign), operand))
        if isinstance(tree, ast.BinOp) and type(tree.op) in _ARITHMETIC:
            left, right = self.quantity(tree.left, depth), self.quantity(tree.right, depth)
            if isinstance(tree.op, ast.Pow) and not (
                isinstance(right.value, float) and abs(right.value) <= MOST_EXPONENT
            ):
                raise self.error(
                    f"an exponent must be a plain number within ±{MOST_EXPONENT}. Use exp()."
                )
            return Node(_ARITHMETIC[type(tree.op)], (left, right))
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and not tree.keywords:
            name = self.quantity(tree.func, depth).value
            if name not in FUNCTIONS:
                raise self.error(f"there is no function {name!r}. {suggestion(name, FUNCTIONS)}")
            several = name in ("min", "max")
            if not tree.args or (len(tree.args) > 1) != several:
                raise self.error(
                    f"{name} takes {'two or more arguments' if several else 'one argument'}."
                )
            return Node(name, tuple(self.quantity(argument, depth) for argument in tree.args))
        raise self.error("only columns, numbers, 'text', + - * / ** and functions can be compared.")
