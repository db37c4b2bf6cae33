"""The one small row that outlives a dispatch, for the health report."""

from msgspec import Struct

from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.lifecycle import State

LONGEST_REASON = 200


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


def summarise(dispatch: Dispatch) -> Summary:
    last = dispatch.attempt
    failed = dispatch.ended and last.state != "completed"
    return Summary(
        dispatch_id=dispatch.dispatch_id,
        task=dispatch.task,
        state=dispatch.state,
        queued_at=dispatch.first_at,
        started_at=next((each.started_at for each in dispatch.attempts if each.started_at is not None), None),
        ended_at=last.ended_at,
        outcome=last.outcome,
        failure_reason=last.detail[:LONGEST_REASON] if failed and last.detail else None,
        outputs=dispatch.outputs,
        memories=dispatch.memories,
        verdicts=[each.verdict.reason for each in dispatch.verdicts],
        requeues=dispatch.requeues,
        cost_usd=dispatch.cost_usd,
    )
