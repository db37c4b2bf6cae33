"""What an agent is told when it is set to work again."""

from roundsman.core.events.records import Verdict
from roundsman.programs.saved_state import CallState

_LONGEST_REMINDER = 4000


def explain(verdict: Verdict | None) -> str:
    """Why the work was broken off, as a sentence or two for the agent."""
    if verdict is None:
        return "The work was interrupted."
    if verdict.reason != "loop":
        return f"The work was interrupted: {verdict.summary}."
    repeated = f" This is what kept repeating:\n{verdict.evidence}\n" if verdict.evidence else " "
    return (
        f"The work was interrupted because it was going in circles: {verdict.summary}.{repeated}"
        "Do not repeat that. Try a different approach, or say what blocks you."
    )


def resume_prompt(why: str, prompt: str, state: CallState) -> str:
    note = f"{why}\n\nCheck the state of the workspace, since a command may have been cut short, then go on."
    if state.knows_task and len(prompt) > _LONGEST_REMINDER:
        return note
    return f"{note}\n\nThe task is:\n\n{prompt}"


def hand_off_prompt(why: str, prompt: str, state: CallState) -> str:
    """The prompt comes first, where a CLI looks for a command of its own."""
    parts = [
        prompt,
        "Hand-off note: an earlier session began this task and cannot go on. " + why,
        "Its changes may be in the workspace. Look at them before you start, and keep what is sound.",
    ]
    if state.steps_done:
        parts.append("It had finished these steps:\n" + "\n".join(f"- {step}" for step in state.steps_done))
    if state.last_words:
        parts.append(f"Its last message was:\n{state.last_words}")
    return "\n\n".join(parts)


def task_with_reply(task: str, answer: str, reply: str) -> str:
    """All that a fresh session would need to make sense of a reply."""
    return f"{task}\n\nThe answer to that was:\n\n{answer}\n\nThe reply to that answer, to act on now, is:\n\n{reply}"
