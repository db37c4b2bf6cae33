"""Whether an agent that has answered is really waiting for a person: it asks something, or was not allowed to act."""

import re
from typing import Literal, NamedTuple

from roundsman.agents.reports import Report
from roundsman.core.events.redaction import redact

LONGEST_EXCERPT = 300

_CODE = re.compile(r"```.*?(?:```|$)", re.DOTALL)
_LIST_ITEM = re.compile(r"\s*(?:[-*+•]|\(?(?:\d{1,2}|[A-Za-z])[.)])\s|\s{2,}\S")
_QUESTION_MARK = re.compile(r"(?<=[^\s?])\?[*_)]*(?:\s|$)|[\uff1f\u061f]")
_SPANS = re.compile(r"`[^`\n]*`|\"[^\"\n]*\"|“[^”\n]*”")


class Asked(NamedTuple):
    status: Literal["question", "permission"]
    detail: str


class Denials:
    """A denial stands until the agent has changed a file, or has made the same call after all."""

    def __init__(self) -> None:
        self.standing: Report | None = None

    def note(self, report: Report) -> None:
        call = report.get("call", {})
        if report.get("outcome") == "permission_denied":
            self.standing = report
        elif self.standing and report["kind"] == "tool.completed":
            denied = self.standing.get("call", {})
            if call.get("tool_class") == "write" or call.get("excerpt", 0) == denied.get("excerpt"):
                self.standing = None


def what_it_asks(answer: str, denials: Denials) -> Asked | None:
    question = _question_in(answer)
    if denied := denials.standing:
        call = denied.get("call", {}).get("excerpt") or denied.get("tool_name") or "a tool"
        if denied.get("tool_name") == "AskUserQuestion":
            return Asked("question", _excerpt(question or answer, keep_question=True))
        return Asked("permission", _excerpt(f"{call}. It says: {question or answer}" if answer.strip() else call))
    return Asked("question", _excerpt(question, keep_question=True)) if question else None


def _question_in(answer: str) -> str | None:
    """Its last paragraph, with any list of choices below it, if that asks something outside code and quotations."""
    ending: list[str] = []
    in_prose = False
    for line in reversed(_CODE.sub("\n", answer).strip()[-4000:].splitlines()):
        if in_prose and (not line.strip() or _LIST_ITEM.match(line)):
            break
        in_prose |= bool(line.strip()) and not _LIST_ITEM.match(line)
        ending.insert(0, line)
    asks = any(_QUESTION_MARK.search(_SPANS.sub("it", line)) for line in ending if not line.startswith(("#", ">")))
    return "\n".join(ending) if asks else None


def _excerpt(words: str, *, keep_question: bool = False) -> str:
    words = " ".join(redact(words[:4000]).split())
    mark = _QUESTION_MARK.search(_SPANS.sub(lambda span: "x" * len(span[0]), words)) if keep_question else None
    if mark and mark.end() >= LONGEST_EXCERPT:
        sentence = words.rfind(". ", 0, mark.start()) + 1
        words = "…" + words[max(sentence, mark.end() - LONGEST_EXCERPT + 2) :].lstrip()
    return words if len(words) <= LONGEST_EXCERPT else words[: LONGEST_EXCERPT - 1] + "…"
