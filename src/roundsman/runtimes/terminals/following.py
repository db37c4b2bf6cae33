"""What only a series of looks can tell: that a stall lasts, that output is new, that an agent has left its shell."""

from dataclasses import dataclass

from msgspec.structs import replace

from roundsman.core.events.records import Probe, Record
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.screens import STALLS, Rules, activity_digest
from roundsman.runtimes.terminals.looks import Look, go_by_heartbeat, read_look

SLOWEST_PROBE = 5.0
FASTEST_PROBE = 0.5
LONGEST_DOUBT = 2.0
LIMIT_GRACE = 60.0
"""How long an agent has to go on, once its usage limit has reset, before a person is told."""

_NEED_AGREEMENT = frozenset({*STALLS, "context_full"})


class Seen(Record):
    """What the looks so far have shown of one attempt."""

    screen: str | None = None
    since: float = 0.0
    """When the screen came to that state; for a shell, when it last changed at all."""
    digest: str = ""
    heartbeat_at: float | None = None
    ran: bool = False
    """Something other than a shell has shown itself."""
    worked: bool = False
    """It has been more than a welcome screen."""
    stalled_at: float = 0.0
    limit: str = ""
    """A digest of the usage limit on the screen, which `limit_since` and `resets_at` are of."""
    limit_since: float = 0.0
    resets_at: float | None = None


@dataclass
class Followed:
    probe: Probe
    seen: Seen
    active: bool = False
    doubted_until: float | None = None
    """Another look, from then on, settles what this one suggests."""


def probe_period(policy: Policy) -> float:
    return min(max(policy.heartbeat_timeout / 6, FASTEST_PROBE), SLOWEST_PROBE)


def follow(look: Look, before: Seen, now: float, policy: Policy, rules: Rules, released_at: float = 0.0) -> Followed:
    """`released_at` is when the attempt was last let go after being held."""
    probe = read_look(look, now, rules)
    if probe.screen is None:
        return Followed(probe, before)
    seen = _take_in(look, probe, before, rules)
    shown = (seen.screen, seen.digest, seen.heartbeat_at)
    found = Followed(probe, seen, active=shown != (before.screen, before.digest, before.heartbeat_at))
    left = probe.screen == "shell" and before.ran and look.foreground != "program"
    settled_at = seen.since + min(probe_period(policy), LONGEST_DOUBT)
    if (left or probe.screen in _NEED_AGREEMENT) and now < settled_at:
        found.doubted_until, probe.screen, probe.resets_at = settled_at, "unknown", None
        go_by_heartbeat(probe, look, started=True)
    elif left:
        probe.status, probe.stall_reason, probe.evidence = "gone", None, "its agent has exited to a shell"
    elif probe.status == "stall":
        seen.stalled_at = now
        if probe.screen == "usage_limit":
            _judge_limit(probe, look, seen, released_at)
    elif probe.status == "not_started":
        _judge_start(probe, look, seen, policy)
    return found


def _take_in(look: Look, probe: Probe, before: Seen, rules: Rules) -> Seen:
    digest = activity_digest(look.text, rules)
    if probe.screen == "unknown" and _ends_in_a_repeat(look.text):
        digest += look.scrolled
    seen = replace(before, screen=probe.screen, digest=digest, heartbeat_at=probe.heartbeat_at)
    if seen.screen != before.screen or (seen.screen == "shell" and digest != before.digest):
        seen.since = probe.probed_at
    seen.ran |= probe.screen != "shell" and look.foreground != "shell" and bool(look.text.strip())
    seen.ran |= probe.heartbeat_at is not None
    seen.worked |= probe.status not in ("not_started", "stall")

    limit = activity_digest(probe.evidence or "", rules) if probe.screen == "usage_limit" else ""
    if limit != before.limit:
        # "Try again in two hours" would move on with every reading.
        seen.limit, seen.limit_since, seen.resets_at = limit, probe.probed_at, probe.resets_at
    return seen


def _ends_in_a_repeat(text: str) -> bool:
    """A screen full of one line looks the same however fast it scrolls."""
    lines = text.rstrip().splitlines()[-2:]
    return len(lines) == 2 and lines[0] == lines[1]


def _judge_limit(probe: Probe, look: Look, seen: Seen, released_at: float) -> None:
    """A limit's message stays on the screen after its reset, and must not park the account again."""
    probe.resets_at = seen.resets_at
    if seen.resets_at is None or released_at < max(seen.limit_since, seen.resets_at):
        return
    probe.resets_at = None
    if probe.probed_at < released_at + LIMIT_GRACE:
        probe.screen = "idle"
        go_by_heartbeat(probe, look, started=True)
    else:
        probe.stall_reason = "limit_has_reset"


def _judge_start(probe: Probe, look: Look, seen: Seen, policy: Policy) -> None:
    if seen.worked:
        probe.status = "running"
    elif not look.text.strip() and look.foreground != "shell" and policy.start_timeout == Policy().start_timeout:
        # A program that prints nothing until its end is held only to a timeout that the user chose.
        probe.screen = None
