"""What the buttons do."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from roundsman.client import Client
from roundsman.core.views import Answer
from roundsman.errors import BadInput

_ON_AN_ATTEMPT = ("compact_and_resume", "requeue", "fail", "suspend", "resume", "stop", "cancel", "dismiss")
_ON_MANY = ("requeue_many", "cancel_many", "dismiss_many")
_ON_A_DISPATCH = ("probe", "check", "unwatch")
_ON_THE_FLEET = ("check_all", "pause_supervision", "resume_supervision")


class _Target(Struct, forbid_unknown_fields=True):
    dispatch_id: Annotated[str, Meta(min_length=1)] | None = None
    attempt: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    seen: str | None = None
    dispatches: list[dict[str, str]] | None = None
    code: str | None = None
    subject: str | None = None


def act(client: Client, name: str, body: bytes) -> Answer:
    if name not in (known := (*_ON_AN_ATTEMPT, *_ON_A_DISPATCH, *_ON_MANY, *_ON_THE_FLEET, "acknowledge")):
        raise BadInput(f"{name!r:.40} is not an action; use one of {', '.join(known)}")
    try:
        target = msgspec.json.decode(body or b"{}", type=_Target)
    except ValueError as error:
        raise BadInput(f'cannot read the request ({error!s:.100}); send {{"dispatch_id": ID, "attempt": N}}') from None
    if name in _ON_THE_FLEET:
        return _on_the_fleet(client, name)
    if name == "acknowledge":
        done = bool(client.acknowledge(target.code or "", target.subject or ""))
        return {"done": done, "detail": "it comes back if it is raised again" if done else "it is no longer open"}
    if name in _ON_MANY:
        of_many: Answer = getattr(client, name)(target.dispatches or [])
        return of_many
    if target.dispatch_id is None:
        raise BadInput(f"{name} needs a dispatch_id")
    if name in _ON_AN_ATTEMPT and target.attempt is None:
        raise BadInput(f"{name} needs the attempt, so that it can never reach a later one than you saw")
    shown = {"attempt": target.attempt, "seen": target.seen} if name in _ON_AN_ATTEMPT else {}
    answer: Answer = getattr(client, name)(target.dispatch_id, **shown)
    return answer


def _on_the_fleet(client: Client, name: str) -> Answer:
    if name == "check_all":
        return client.check()
    if name == "pause_supervision":
        client.pause_supervision()
        return {"done": True, "detail": "all verdicts are held"}
    client.resume_supervision()
    return {"done": True, "detail": "verdicts are reached again"}
