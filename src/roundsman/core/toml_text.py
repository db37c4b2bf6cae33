"""Parses TOML within limits. tomllib's memory grows with the square of a key's parts: gigabytes for a key of 60 kB."""

import re
import tomllib
from typing import Any

from roundsman.errors import BadInput

DEEPEST = 16
"""The most parts in a key, and the most lists and inline tables inside one another."""
LONGEST_WORD = 1000
"""A number, or a key with no quotes. Python refuses to print a number of some thousands of digits."""

# Each closing quote is optional, so that text which lacks one is still read only once.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_LONG_KEY_OR_BRACKET = re.compile(rf"(?:\.[^.=,\n\[\]{{}}]*+){{{DEEPEST}}}|[\[\]{{}}]")
_LONG_WORD = re.compile(rf"\b\w{{{LONGEST_WORD + 1}}}")


def parse_toml(text: str) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        _check_limits(_STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text))
        return tomllib.loads(text)
    except ValueError as error:
        raise BadInput(f"not valid TOML: {error!s:.200}") from None


def _check_limits(bare: str) -> None:
    def refusal(at: int, what: str) -> ValueError:
        line = bare.count("\n", 0, at) + 1
        return ValueError(f"line {line} {what}")

    if word := _LONG_WORD.search(bare):
        raise refusal(word.start(), f"has a number or name of over {LONGEST_WORD} characters")
    depth = 0
    for found in _LONG_KEY_OR_BRACKET.finditer(bare):
        depth += (found[0] in "[{") - (found[0] in "]}")
        if depth > DEEPEST:
            raise refusal(found.start(), f"nests too deeply, over {DEEPEST} levels")
        if found[0].startswith("."):
            raise refusal(found.start(), f"has a key of over {DEEPEST} parts")
