"""What happens before an agent's model call: it waits for a verdict that is due, and its context is compacted."""

from typing import Any

from roundsman.core.events.records import Kind
from roundsman.frameworks import cuts
from roundsman.frameworks.conversations import Called, Dialect, Returned, digest, first_call_id, first_prompt
from roundsman.frameworks.runs import MOST_CONVERSATIONS, AgentRun, Agents
from roundsman.frameworks.tool_calls import WITHOUT_ID
from roundsman.node.task.spans import label

_MOST_CUTS = 64
_STALE_CALLS = 5
"""How many to leave out of a loop whose calls vary, and so are no repeats."""


def conversation_key(messages: list[Any], dialect: Dialect) -> str:
    return digest(first_prompt(messages, dialect), first_call_id(messages, dialect))


def conversation(agents: Agents, key: str) -> AgentRun:
    """The run of a loop that no library tells of. It has no end that could be seen, so its silences are not judged."""
    with agents.lock:
        run = agents.conversations.pop(key, None)
        run = agents.conversations[key] = run if run and run.is_open else AgentRun(agents, "conversation")
        if len(agents.conversations) > MOST_CONVERSATIONS:
            agents.conversations.pop(next(iter(agents.conversations))).end()
    return run


def report_results(run: AgentRun, exchange: list[tuple[Called | None, Returned]], position: object) -> None:
    """Tool calls that passed through no library are known once a request carries their results."""
    if WITHOUT_ID in run.reported:
        return
    declared = run.agents.reporter.declared_tools
    begun = [
        (run.begin_tool(name), name, call.arguments, result)
        for call, result in exchange
        if call and call.id not in run.reported and (name := label(call.name)) not in declared
        if run.is_new((position, call.id))
    ]
    for report_id, name, arguments, result in begun:
        run.end_tool(report_id, name, arguments, result.output, "", failed=result.failed)


def is_verdict_due(run: AgentRun) -> bool:
    return bool(run.loop) and not run.waited_in_vain and run.agents.reporter.steered


def await_verdict(run: AgentRun) -> None:
    """One compaction serves all the runs that loop at that moment."""
    loop = run.loop
    if loop and run.agents.reporter.await_compaction_order():
        run.owed_note = cuts.loop_note(loop.summary, loop.evidence)
    elif run.is_timed:
        run.waited_in_vain = True
    else:
        # A verdict that came later might find the task at other work.
        run.end()


def take_order(run: AgentRun) -> tuple[str | None, bool]:
    """The note for an agent that loops, and whether the supervisor has asked this run to compact."""
    reporter = run.agents.reporter
    reporter.obey()
    note, run.owed_note, asked = run.owed_note, None, reporter.compaction
    if asked and asked.step != run.name and asked.step in run.agents.open:
        asked = None
    if asked and asked.reason == "loop":
        note = note or cuts.loop_note(asked.summary, asked.evidence)
    return note, asked is not None


def confirm_order(run: AgentRun) -> None:
    """The task's own callback, if it has one, is called as well, and its return is the proof."""
    agents = run.agents
    if agents.orders.callback:
        agents.orders.obey()
    else:
        agents.reporter.compacted()
    if not run.is_timed:
        agents.reporter.end_offer(run)


def steer(run: AgentRun, messages: list[Any], dialect: Dialect, *, full: bool) -> bool:
    """Makes any cut that is due. Whether it has."""
    note, asked = take_order(run)
    if not (note or asked or full):
        return False
    read = [dialect.read(each) for each in cuts.apply(run.cuts, messages, dialect)]
    repeats = run.repeats or (_STALE_CALLS if run.loop else 0)
    cut = cuts.of_repeats(read, repeats, note) if note and read else cuts.of_older_half(read)
    if cut:
        run.cuts = [*run.cuts[1 - _MOST_CUTS :], cut]
    run.compacted()
    if asked:
        confirm_order(run)
    elif full:
        run.emit(Kind.COMPACTED)
    return cut is not None


def can_make_room(run: AgentRun, sent: list[Any], dialect: Dialect) -> bool:
    reporter = run.agents.reporter
    allowed = reporter.steered and reporter.policy.max_compactions > 0
    return allowed and cuts.of_older_half([dialect.read(each) for each in sent]) is not None


def report_full_context(run: AgentRun) -> None:
    """Past `max_compactions` a verdict would end the attempt, though more can be left out. So none is sought."""
    reporter = run.agents.reporter
    if reporter.compactions < reporter.policy.max_compactions:
        reporter.offer_compaction(run)
        run.emit(Kind.CONTEXT_FULL)
        run.agents.orders.insist()
