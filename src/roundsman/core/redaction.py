"""Removes secrets from text. Standard library only: the hook imports this."""

import re


def redact(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)[^@\s]*@", r"\1***@", text)
