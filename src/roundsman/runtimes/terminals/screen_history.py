"""What only a series of captures can tell: that a stall lasts, that output is new, that an agent has left its shell."""

from dataclasses import dataclass

from msgspec.structs import replace

from roundsman.core.events.records import Probe, Record
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.screens import STALLS, STILL_FOR, Rules, activity_digest
from roundsman.runtimes.terminals.captures import Capture, read_capture, set_status_from_heartbeat

SLOWEST_PROBE = 5.0
FASTEST_PROBE = 0.5
LONGEST_CONFIRMATION = 2.0
LONGEST_DOUBT = 30.0
"""A stall whose words keep changing is taken for one all the same after this long."""
LIMIT_GRACE = 60.0
"""How long an agent has to go on, once its usage limit has reset, before a person is told."""

_NEED_AGREEMENT = frozenset({*STALLS, "context_full"})


class ScreenHistory(Record):
    """What the captures so far have shown of one attempt."""

    screen: str | None = None
    since: float = 0.0
    """When the screen came to that state; for a shell, when it last changed at all."""
    digest: str = ""
    changed_at: float = 0.0
    """When `digest` last changed."""
    stall: str = ""
    """A digest of the stall on the screen, which has been the same since `stall_since`."""
    stall_since: float = 0.0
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
class ProbeUpdate:
    probe: Probe
    history: ScreenHistory
    active: bool = False
    confirm_at: float | None = None
    """Another capture, from then on, settles what this one suggests."""


def probe_period(policy: Policy) -> float:
    return min(max(policy.heartbeat_timeout / 6, FASTEST_PROBE), SLOWEST_PROBE)


def update_probe(
    capture: Capture, before: ScreenHistory, now: float, policy: Policy, rules: Rules, released_at: float = 0.0
) -> ProbeUpdate:
    """`released_at` is when the attempt was last let go after being held."""
    digest = activity_digest(capture.text, rules)
    still = capture.mid_line and digest == before.digest and now >= before.changed_at + STILL_FOR
    probe = read_capture(capture, now, rules, still=still)
    if probe.screen is None:
        return ProbeUpdate(probe, before)
    history = _extend_history(capture, probe, before, digest, rules)
    shown = (history.screen, history.digest, history.heartbeat_at)
    found = ProbeUpdate(probe, history, active=shown != (before.screen, before.digest, before.heartbeat_at))
    left = probe.screen == "shell" and before.ran and capture.foreground != "program"
    # A program that is given its answers shows one prompt after another. Once confirmed, a stall may change freely.
    in_doubt = probe.screen in STALLS and history.stalled_at < history.since and now < history.since + LONGEST_DOUBT
    settled_at = max(history.since, history.stall_since if in_doubt else 0.0)
    settled_at += min(probe_period(policy), LONGEST_CONFIRMATION)
    if (left or probe.screen in _NEED_AGREEMENT) and now < settled_at:
        found.confirm_at, probe.screen, probe.resets_at = settled_at, "unknown", None
        set_status_from_heartbeat(probe, capture, started=True)
    elif left:
        probe.status, probe.stall_reason, probe.evidence = "gone", None, "its agent has exited to a shell"
    elif probe.status == "stall":
        history.stalled_at = now
        if probe.screen == "usage_limit":
            _judge_limit(probe, capture, history, released_at)
    elif probe.status == "not_started":
        _judge_start(probe, capture, history, policy)
    return found


def _extend_history(capture: Capture, probe: Probe, before: ScreenHistory, digest: str, rules: Rules) -> ScreenHistory:
    if probe.screen == "unknown" and _ends_in_a_repeat(capture.text):
        digest += capture.scrolled
    history = replace(before, screen=probe.screen, digest=digest, heartbeat_at=probe.heartbeat_at)
    if history.screen != before.screen or (history.screen == "shell" and digest != before.digest):
        history.since = probe.probed_at
    if digest != before.digest or not before.changed_at:
        history.changed_at = probe.probed_at
    stall = activity_digest(probe.evidence or "", rules) if probe.screen in STALLS else ""
    if stall != before.stall:
        history.stall, history.stall_since = stall, probe.probed_at
    history.ran |= probe.screen != "shell" and capture.foreground != "shell" and bool(capture.text.strip())
    history.ran |= probe.heartbeat_at is not None
    history.worked |= probe.status not in ("not_started", "stall")

    limit = stall if probe.screen == "usage_limit" else ""
    if limit != before.limit:
        # "Try again in two hours" would move on with every reading.
        history.limit, history.limit_since, history.resets_at = limit, probe.probed_at, probe.resets_at
    return history


def _ends_in_a_repeat(text: str) -> bool:
    """A screen full of one line looks the same however fast it scrolls."""
    lines = text.rstrip().splitlines()[-2:]
    return len(lines) == 2 and lines[0] == lines[1]


def _judge_limit(probe: Probe, capture: Capture, history: ScreenHistory, released_at: float) -> None:
    """A limit's message stays on the screen after its reset, and must not park the account again."""
    probe.resets_at = history.resets_at
    if history.resets_at is None or released_at < max(history.limit_since, history.resets_at):
        return
    probe.resets_at = None
    if probe.probed_at < released_at + LIMIT_GRACE:
        probe.screen = "idle"
        set_status_from_heartbeat(probe, capture, started=True)
    else:
        probe.stall_reason = "limit_has_reset"


def _judge_start(probe: Probe, capture: Capture, history: ScreenHistory, policy: Policy) -> None:
    if history.worked:
        probe.status = "running"
    elif not capture.text.strip() and capture.foreground != "shell" and policy.start_timeout == Policy().start_timeout:
        # A program that prints nothing until its end is held only to a timeout that the user chose.
        probe.screen = None
