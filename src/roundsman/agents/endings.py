"""Decides how a turn ended, from what the CLI said on its error channels. The agent's prose is never consulted."""

import re
from datetime import tzinfo

from roundsman.agents.base import Ending, Problem, Turn
from roundsman.core.rules.limits import read_limit

_SIGNS: dict[Problem, str] = {
    "no_session": r"no conversation found|no rollout found|invalid session identifier|no previous sessions found",
    "context_full": r"prompt is too long|ran out of room|context[ _](window|length)[ _]?exceeded"
    r"|exceeds the (model's )?context window|input token count.* exceeds",
    "logged_out": r"not logged in|/login|please (log|sign) in|\b401\b|unauthori[sz]ed|unauthenticated"
    r"|set an auth method|(invalid|incorrect|missing) (x-)?api[ _-]key|api[ _]key (not valid|expired)"
    r"|token (has )?expired|(missing environment variable|must specify the)\W+\w*_KEY|could not be refreshed",
    "unavailable": r"\b(429|50[0234]|529)\b|overloaded|high demand|rate[ _]limit|temporarily|timed out"
    r"|resource has been exhausted|stream disconnected|connection (error|failed|refused|reset)|unable to connect"
    r"|fetch failed|\bECONN|at capacity|no capacity|unavailable|server[ _]error|bad gateway|try again later",
    "rejected": r"\b(400|413|422)\b|invalid[ _](request|argument)|bad request",
}
_NOISE = re.compile(r"^(\s+at |warning\b|- To |Ripgrep |Reading .* from stdin)", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def how_it_ended(turn: Turn, status: int, stderr: str, now: float, zone: tzinfo, garbled: str = "") -> Ending | None:
    """None is a success, which takes the CLI's own final word: an exit status of zero is not enough."""
    if not turn.ending and (turn.over or (turn.answered and status == 0)):
        return None
    if not turn.ending and (status < 0 or status in (134, 137, 139, 143)):
        return Ending("crashed", f"it was ended by signal {-status if status < 0 else status - 128}")
    ending = turn.ending or Ending("failed", _instead_of_a_result(status, stderr, garbled))
    if ending.trouble not in ("failed", "usage_limit") or ending.resets_at:
        return ending
    if limit := read_limit(ending.words, now, zone):
        return Ending("usage_limit", ending.words, limit.resets_at)
    if ending.trouble == "usage_limit":
        return ending
    found = (trouble for trouble, signs in _SIGNS.items() if re.search(signs, ending.words[:4000], re.IGNORECASE))
    return ending._replace(trouble=next(found, turn.trouble_by_status.get(status, "failed")))


def _instead_of_a_result(status: int, stderr: str, garbled: str) -> str:
    """The end of what it wrote that was not its stream, without stack traces and start-up warnings."""
    lines = [line.strip() for line in _COLOUR.sub("", stderr).splitlines() if line.strip() and not _NOISE.match(line)]
    if garbled:
        lines.append(f"Its output ends in a line that is not JSON: {garbled}")
    return " ".join(lines[-4:]) or f"it exited with status {status} and no result"
