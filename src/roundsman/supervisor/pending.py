"""Answers "why is it PENDING?" for any task id. It asks Redis and the broker, and needs no supervisor running."""

from functools import cache, partial

from roundsman.core.times import NEVER
from roundsman.core.views.base import moment
from roundsman.core.views.pending import PendingView
from roundsman.core.views.wording import clock, counted, some_of
from roundsman.errors import BadInput, Unreachable
from roundsman.node.messages import LONGEST_ID, is_id
from roundsman.runtimes.broker import Broker
from roundsman.runtimes.locating import Located, Location, locate
from roundsman.runtimes.queues import FleetQueues
from roundsman.runtimes.redis_lists import Budget
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state
from roundsman.store.ledger import send_records
from roundsman.store.ledger.rows import Row, read_row
from roundsman.store.supervisor.alarms import open_alarms
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs.triggers import require_broker

MOST_SEARCHED = 100_000
"""Of the broker's messages."""

_NO_RESULT = "If its result still shows PENDING, it stores none, that has expired, or you read another result backend."
_UNHEARD = (
    "It may be a later step of a chain or a chord's body, which is not sent until its turn. Otherwise it was never "
    "sent to this broker, was lost, or ended unsupervised or too long ago."
)


def why_pending(store: Store, task_id: str) -> PendingView:
    if not is_id(task_id):
        raise BadInput(f"{task_id!r:.40} is not a task id; one is text of 1 to {LONGEST_ID} characters")
    with App(lambda: store.settings) as app:
        queues = FleetQueues(store, cache(partial(Broker, app)), store.now())
        view = PendingView(dispatch_id=task_id, place="nowhere", summary="")
        row, awaited = read_row(store, task_id), send_records.read(store, task_id)
        if row and row.phase == "settled" and awaited:
            row = None  # The id has been sent again.
        if awaited:
            view.task, view.queue = awaited.delivery.task, awaited.delivery.queue
            view.fails_at = moment(awaited.deadline)
        if not (row and _by_ledger(store, view, row, queues)):
            _by_search(app, view, row.celery_id if row else task_id, queues)
        # A node may have taken it during the search.
        if view.place == "nowhere" and (row := read_row(store, task_id)) and not awaited:
            _by_ledger(store, view, row, queues)
    if view.place == "nowhere":
        _by_fleet_state(store, view)
    if view.place in ("queue", "worker"):
        subjects = {view.queue, view.task, *([view.worker] if view.worker else view.served_by)}
        view.alarms = [alarm.message for alarm in open_alarms(store) if alarm.subject in subjects]
    return view


def _by_ledger(store: Store, view: PendingView, row: Row, queues: FleetQueues) -> bool:
    """Whether the ledger knows where it is."""
    view.task, view.queue = row.task or None, row.queue
    holder = next((node for node in queues.nodes if node.token == row.node and node.heard(queues.now)), None)
    view.eta = moment(row.not_before) if row.not_before and row.not_before > queues.now else None
    timeout = row.queue_timeout or store.settings.rulebook.policy(row.task, row.declared).queue_timeout
    if row.phase == "queued" and row.waits_since and timeout < NEVER:
        view.fails_at = moment(row.waits_since + timeout)
    if row.phase == "answering":
        view.place, view.summary = "supervisor", "It has ended, and waits for a node that knows the task to say so."
    elif row.phase == "settled" and not row.forgotten:
        view.place, view.summary = "ended", f"It has ended as {row.state}. {_NO_RESULT}"
    elif row.phase == "sending":
        why = "is suspended" if row.suspended else "is about to be sent again"
        view.place, view.summary = "supervisor", f"It {why}, and only Roundsman has its message."
    elif row.phase in ("running", "finishing"):
        _held(view, Location(row.task, worker=row.node_name, running=True))
    elif holder:
        why = (
            "which starts nothing just now"
            if holder.blocked_for
            else ("under a rate limit" if row.throttled else f"where {holder.busy} of {holder.slots} slots are busy")
        )
        _held(view, Location(row.task, worker=holder.name), why)
    else:
        return False
    return True


def _by_search(app: App, view: PendingView, task_id: str, queues: FleetQueues) -> None:
    try:
        require_broker(app)
        search = locate(queues, {task_id}, Budget(MOST_SEARCHED), first=view.queue)
        found = search.found.get(task_id)
        # Where the broker cannot be read, the ledger's word on its queue is the best there is.
        presumed = not found and view.queue and not queues.brokers[0].is_redis and queues.backlog(view.queue)
        if presumed or (found and found.ahead is not None):
            view.queue = found.queue if found else view.queue
            view.served_by = _workers_of(view.queue or "", queues)
    except Unreachable as error:
        search, found, presumed = Located({}, [f"the broker: {error}"], []), None, False
    if found:
        view.task, view.queue, view.ahead = found.task, found.queue or view.queue, found.ahead
        view.eta = moment(found.eta)
    else:
        view.not_searched = [*search.unread, *search.unlisted]
    if presumed:
        view.place, view.summary = (
            "queue",
            f"It was sent to the queue {view.queue}, and no node has received it. {_served(view)}",
        )
    elif found and found.ahead is not None:
        ahead = f"behind {counted(found.ahead, 'other message')}" if found.ahead else "and is the next in it"
        view.place, view.summary = "queue", f"It waits in the queue {view.queue}, {ahead}. {_served(view)}"
    elif found:
        _held(view, found)


def _by_fleet_state(store: Store, view: PendingView) -> None:
    dispatch = fleet_state.read_dispatches(store, [view.dispatch_id]).get(view.dispatch_id)
    if dispatch and dispatch.state != "queued" and not view.fails_at:
        view.place, view.task = "ended" if dispatch.ended else "running", dispatch.task
        view.summary = f"It has ended as {dispatch.state}. {_NO_RESULT}" if dispatch.ended else "It is running."
        return
    where = "It is nowhere to be found" + (", as far as could be searched." if view.not_searched else ".")
    sent = f"It was sent{f' to the queue {view.queue}' if view.queue else ''}, so its message may have been lost."
    view.summary = f"{where} {sent if view.task else _UNHEARD}"


def _held(view: PendingView, found: Location, why: str | None = None) -> None:
    view.place, view.worker = "running" if found.running else "worker", found.worker
    if found.running:
        view.summary = f"It is running on {found.worker}. Without task_track_started, Celery shows that as PENDING."
    elif view.eta or found.scheduled:
        when = f", {clock(view.eta)} UTC" if view.eta else ""
        view.summary = f"{found.worker or 'A worker'} holds it until its eta{when}."
    elif found.worker:
        view.summary = f"It waits to start on {found.worker}{f', {why}' if why else ''}."
    else:
        view.summary = (
            "A worker has taken it, and none says that it has it. "
            "If that worker has died, it comes back after the broker's visibility_timeout."
        )


def _workers_of(queue: str, queues: FleetQueues) -> list[str]:
    nodes = [node.name for node in queues.nodes_of(queue)]
    return sorted(nodes or (name for name, served in queues.ask_other_workers().items() if queue in served))


def _served(view: PendingView) -> str:
    if view.served_by:
        return f"That queue is served by {some_of(view.served_by, 3)}."
    return f"No worker consumes that queue: start one with `-Q {view.queue}`, or correct the route."
