"""The one small row that outlives a dispatch, for the health report."""

from typing import TYPE_CHECKING

from msgspec import Struct

from roundsman.core.state.lifecycle import State

if TYPE_CHECKING:
    from roundsman.core.state.dispatches import Dispatch

LONGEST_REASON = 300
_GOING_ON = ("requeue", "compact_and_resume", "park")


class Summary(Struct, array_like=True, gc=False):
    """Stored by position, so a new field goes last and has a default."""

    dispatch_id: str
    task: str | None
    state: State
    queued_at: float
    """When the dispatch was first heard of."""
    started_at: float | None = None
    """Of its first attempt that started."""
    ended_at: float | None = None
    outcome: str | None = None
    """`timeout`, for one, where the state says only `failed`."""
    failure_reason: str | None = None
    outputs: int | None = None
    memories: int | None = None
    verdicts: list[str] = []
    """Their reasons, oldest first."""
    requeues: int = 0
    cost_usd: float | None = None
    waited: float = 0.0
    """Of the time from its start to its end, that between its legs and its attempts."""
    dismissed: bool = False
    recovered_from: str | None = None
    """The reason for the last requeue, compaction or parking."""

    @property
    def run_id(self) -> str:
        """Tells it from other uses of its id."""
        return f"{self.dispatch_id} {self.queued_at:.3f}"


def summarise(dispatch: "Dispatch") -> Summary:
    last = dispatch.attempt
    failed = dispatch.ended and last.state != "completed"
    started_at = next((each.started_at for each in dispatch.attempts if each.started_at is not None), None)
    recovered = [
        each.recovery for each in dispatch.recoveries if each.recovery.done and each.recovery.action in _GOING_ON
    ]
    waited = 0.0
    if started_at and last.ended_at and (last.legs or dispatch.attempts[1:]):
        ran = sum(each.ran_for(last.ended_at) or 0.0 for each in dispatch.attempts)
        waited = max(0.0, round(last.ended_at - started_at - ran, 3))
    return Summary(
        dispatch_id=dispatch.dispatch_id,
        task=dispatch.task,
        state=dispatch.state,
        queued_at=dispatch.first_at,
        started_at=started_at,
        ended_at=last.ended_at,
        outcome=last.outcome,
        failure_reason=last.detail[:LONGEST_REASON] if failed and last.detail else None,
        outputs=dispatch.outputs,
        memories=dispatch.memories,
        verdicts=[each.verdict.reason for each in dispatch.verdicts],
        requeues=dispatch.requeues,
        cost_usd=dispatch.cost_usd,
        waited=waited,
        dismissed=last.dismissed,
        recovered_from=recovered[-1].reason if recovered else None,
    )
