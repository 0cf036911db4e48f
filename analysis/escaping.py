"""Keeps users' labels as text in each output format."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import pandas as pd

# pdflatex knows no Greek and few symbols in text. All of these commands work without a package.
_MATH = """
    α alpha  β beta  γ gamma  δ delta  ε epsilon  ζ zeta  η eta  θ theta  ι iota  κ kappa  λ lambda  μ mu
    ν nu  ξ xi  π pi  ρ rho  σ sigma  ς varsigma  τ tau  υ upsilon  φ phi  χ chi  ψ psi  ω omega  ϵ varepsilon
    ϕ varphi  ϑ vartheta  Γ Gamma  Δ Delta  Θ Theta  Λ Lambda  Ξ Xi  Π Pi  Σ Sigma  Υ Upsilon  Φ Phi  Ψ Psi
    Ω Omega  ± pm  ∓ mp  ≤ leq  ≥ geq  ≠ neq  ≈ approx  ≡ equiv  ∼ sim  ≪ ll  ≫ gg  ∝ propto  ∞ infty
    ∈ in  ∉ notin  ⊂ subset  ⊆ subseteq  ∪ cup  ∩ cap  ∅ emptyset  ∧ wedge  ∨ vee  ∀ forall  ∃ exists
    ∂ partial  ∇ nabla  ∑ sum  ∏ prod  ℓ ell  ⊕ oplus  ⊗ otimes  ⊙ odot  ∘ circ  ⋅ cdot  ∗ ast  ★ star  ‖ |
    → rightarrow  ← leftarrow  ↑ uparrow  ↓ downarrow  ↔ leftrightarrow  ⇒ Rightarrow  ⇐ Leftarrow
    ⇔ Leftrightarrow  ↦ mapsto  ↗ nearrow  ↘ searrow  ✓ surd  ✗ times
""".split()  # noqa: SIM905
_LATEX = {
    **{symbol: f"$\\{name}$" for symbol, name in zip(_MATH[::2], _MATH[1::2], strict=True)},
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{digit: rf"\textsuperscript{{{value}}}" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{digit: f"$_{value}$" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "✔": r"{\boldmath$\surd$}",
    "✘": r"{\boldmath$\times$}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
}
# Combining marks that LaTeX can set on a letter in every font encoding, and the commands that do it.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
                    "`'^~=u.\"rHvdc", strict=True))  # fmt: skip
_NEEDS_T1 = "«»‹›„‚ÐðÞþĐđŊŋ˛\u0328"  # characters, and an accent, that LaTeX's default font encoding lacks

# Prints a character if the engine or the document's packages know it, and else its code point.
UNICODE_MACRO = (
    r"\providecommand{\unicodeor}[2]{\ifdefined\Umathcode#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[#2]\fi\fi}"
)
LONGEST_WORD = 11  # in ems; a line may break inside a longer one
# Widths in Computer Modern, rounded up. Any other character takes half an em, like a digit.
_EMS = (
    dict.fromkeys(" il.,:;'!-", 0.33) | dict.fromkeys("()[]fjrstI", 0.4) | dict.fromkeys("bdhknpquvxy", 0.56)
)
_EMS |= dict.fromkeys("ABCDEFGHKLNOPQRSTUVXYZw+=<>?@", 0.78) | dict.fromkeys("mMW%&#", 1.03)


@cache
def ems(source: str) -> float:
    """Returns a generous estimate of the width of some LaTeX. A command counts as one wide character."""
    source = re.sub(r"\\unicodeor\{.\}", "[]", source.replace(r"\allowbreak{}", ""))
    source = re.sub(r"\$[^$]*\$", lambda maths: re.sub("[-+=<>](?!\\$)", "M.", maths[0]), source)
    return sum(_EMS.get(each, 0.5) for each in re.sub(r"[\\{}$]", "", re.sub(r"\\[A-Za-z]+", "X", source)))


def one_line(text: str) -> str:
    """Returns the text with a space for each run of control characters and line breaks."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def latex(text: str) -> str:
    """Returns LaTeX that prints the text. It compiles whatever the text holds, given `UNICODE_MACRO`."""
    escaped, word = "", 0.0
    for source in map(_latex_character, unicodedata.normalize("NFC", one_line(text))):
        word = 0 if source == " " else word + ems(source)
        if word > LONGEST_WORD:
            escaped, word = escaped + r"\allowbreak{}", ems(source)
        escaped += source
    return re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would become a dash


@cache
def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    guarded = rf"\unicodeor{{{character}}}{{U+{ord(character):04X}}}"
    if any(part in _NEEDS_T1 for part in [letter, *marks]):
        return rf"{{\fontencoding{{T1}}\selectfont{guarded}}}"
    return guarded


def markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$])", r"\\\1", one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex_label(text: str, maths: Mapping[str, str]) -> str:
    """Returns a label as LaTeX, with `maths` in place of the words that it names."""
    return _with_maths(text, maths, latex, _formula)


def markdown_label(text: str, maths: Mapping[str, str]) -> str:
    def formula(typed: str) -> str:
        # A bar would end the table's cell, and an angle bracket could begin a tag.
        for character, command in {"\\|": "Vert", "|": "vert", "<": "lt", ">": "gt", "*": "ast"}.items():
            typed = typed.replace(character, f"\\{command} ")
        return _formula(typed)

    return _with_maths(text, maths, markdown, formula)


def _with_maths(
    text: str, maths: Mapping[str, str], escape: Callable[[str], str], formula: Callable[[str], str]
) -> str:
    if not maths:
        return escape(text)
    words = "|".join(map(re.escape, sorted(maths, key=len, reverse=True)))
    shown = []
    for place, piece in enumerate(re.split(rf"(?<![\w.])({words})(?![\w.])", text)):
        parts = maths[piece].split("$") if place % 2 else [piece]
        shown += [formula(part) if is_maths % 2 else escape(part) for is_maths, part in enumerate(parts)]
    return "".join(shown)


def _formula(typed: str) -> str:
    """Returns maths between dollars, with a command for each character that pdflatex lacks there."""

    def command(character: str) -> str:
        text = _latex_character(character)
        return f"{{{text[1:-1]}}}" if text.startswith("$") else rf"\mbox{{{text}}}"

    return "$" + "".join(each if each.isascii() else command(each) for each in typed.strip()).strip() + "$"


def spreadsheet(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. Numbers are left alone.

    It keeps a leading space too. Such text with apostrophes gets one more, so a reader can take one off.
    """
    is_formula = isinstance(value, str) and re.match(r"'*[\s=+\-@]", value)
    return f"'{value}" if is_formula and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", value) else value


def as_text_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns a copy of the frame that is safe to open in a spreadsheet."""
    safe = frame.copy(deep=False)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        changed = {value: spreadsheet(value) for value in frame[column].dropna().unique()}
        if any(value != text for value, text in changed.items()):
            safe[column] = frame[column].map(changed)
    return safe.rename(columns=spreadsheet)
