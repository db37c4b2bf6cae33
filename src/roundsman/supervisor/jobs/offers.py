"""Which triggers can apply to a dispatch. A job declines by these rules, and a page offers its buttons by them."""

from roundsman.runtimes.registry import RUNTIMES
from roundsman.store.connection import Store
from roundsman.store.ledger.rows import Row


def why_not(name: str, row: Row, *, judged: bool = False) -> str | None:
    """Of a trigger that steers an attempt. `judged` is true of one that a check has sent."""
    if row.observed:
        return "its mode is observe, so its node has no fence up and takes no orders"
    if row.ended and not (name == "requeue" and not judged and row.state != "completed"):
        return f"it has {'been ' if row.state in ('stopped', 'cancelled') else ''}{row.state} already"
    if row.shed:
        return "its message has gone, by retention.ended or retention.max_memory; send the task again yourself"
    if row.phase == "finishing" and not judged:
        return "it has finished, and its result is being stored"
    if row.phase == "handed" and name == "requeue":
        return "it has handed on to its own retry or replacement, which has yet to start"
    return None


def offered(store: Store, row: Row | None) -> list[str]:
    """The supervisor still has the last word, and says why when it declines."""
    if row is None or row.state == "completed":
        return []
    # Whether a pane can be restarted depends on the settings and the disk of its own host.
    restartable = not row.target or RUNTIMES[row.runtime].names_a_restart(row)
    names = ["requeue"] if restartable else []
    if not row.ended:
        steerable = row.phase == "running" and not row.suspended and not row.compaction
        compact = steerable and not RUNTIMES[row.runtime](store, None).cannot_compact(row)
        names = [*["compact_and_resume"] * compact, "resume" if row.suspended else "suspend", *names]
        names += ["stop", "cancel", "fail"]
    looks = [] if row.ended else ["probe", "check"]
    return [*looks, *(name for name in names if not why_not(name, row)), *["unwatch"] * bool(row.target and looks)]
