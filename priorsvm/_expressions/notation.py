"""Lines of text and mathematics, which can be rendered as plain text or as LaTeX."""

import re


class MathText(str):
    """A formula, written with Unicode symbols and `_` before a subscript."""


Line = tuple[str, ...]  # words, which may be a user's, mixed with `MathText`

# fmt: off
_SYMBOLS = {
    "½": r"\tfrac12 ", "‖": r"\|", "²": "^2", "⁺": "^+", "⁻": "^-", "₊": "_+", "₁": "_1",
    "−": "-", "·": r"\cdot ", "≥": r"\ge ", "≤": r"\le ", "∈": r"\in ", "∞": r"\infty ",
    "Σ": r"\sum", "√": r"\sqrt", "ξ": r"\xi ", "ζ": r"\zeta ", "σ": r"\sigma ", "φ": r"\varphi ",
    "γ": r"\gamma ", "π": r"\pi ", "ĉ": r"\hat c ", "′": "'", "exp": r"\exp ", "log": r"\log ",
    "  ": r"\quad ", "θ": r"\theta ", "±": r"\pm ",
}
_WORD_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": "$<$", ">": "$>$", "|": "$|$", "≤": r"$\le$", "≥": r"$\ge$", "≠": r"$\ne$", "−": "$-$",
    "‖": r"$\|$", "²": "$^2$", "×": r"$\times$",
}
# fmt: on
_ANY_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOLS)))
_EXPONENT_FORM = re.compile(r"(?<=\d)e\+?(-?)0*(\d+)")


def as_text(line: Line) -> str:
    """The line for a terminal. Braces only group, so they go."""
    return "".join(
        re.sub("[{}]", "", part) if isinstance(part, MathText) else part for part in line
    )


def as_latex(line: Line) -> str:
    """The line for LaTeX's maths mode. Words stay words, whatever characters they hold."""
    return "".join(_formula(part) if isinstance(part, MathText) else _words(part) for part in line)


def _formula(formula: str) -> str:
    formula = _ANY_SYMBOL.sub(lambda symbol: _SYMBOLS[symbol.group()], formula)
    return _EXPONENT_FORM.sub(r"\\times 10^{\1\2}", formula).replace(" _", "_")


def _words(words: str) -> str:
    one_line = re.sub(r"\s+", " ", words)
    escaped = "".join(_WORD_ESCAPES.get(character, character) for character in one_line)
    return rf"\text{{{escaped}}}"
