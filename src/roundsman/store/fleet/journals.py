"""Loads and saves the journals of one shard, and keeps the indexes in step with them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from roundsman.core.state import dispatches, sessions
from roundsman.core.state.dispatches import Dispatch
from roundsman.core.state.history import summarise
from roundsman.core.state.journal import Checkpoint, Journal, Subject, Tip
from roundsman.core.state.sessions import Session
from roundsman.store.connection import Store
from roundsman.store.fleet import briefs, fleet_state, history, relatives
from roundsman.store.keys import Keys, shard_of
from roundsman.store.log.shards import Commit

S = TypeVar("S")

DISPATCHES: Subject[Dispatch] = Subject(
    "dispatches",
    lambda dispatch_id: Dispatch(dispatch_id=dispatch_id),
    dispatches.apply,
    fleet_state.decode_dispatch,
    lambda dispatch: (dispatch.attempts[-1].number, dispatch.state),
)
SESSIONS: Subject[Session] = Subject(
    "sessions", lambda session_id: Session(session_id=session_id), sessions.apply, fleet_state.decode_session
)

_json = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode
_read_tip = msgspec.msgpack.Decoder(Tip).decode
_read_past = msgspec.msgpack.Decoder(list[Checkpoint]).decode

log = logging.getLogger(__name__)


class Listing(NamedTuple):
    """Where a dispatch stands in the indexes."""

    state: str
    task: str | None
    parent_id: str | None
    ended: bool
    related_to: frozenset[str]
    earlier_uses: int


def listing_of(dispatch: Dispatch) -> Listing:
    parent_id, session_id = (
        (dispatch.parent.dispatch_id, dispatch.parent.session_id) if dispatch.parent else (None, None)
    )
    related_to = relatives.names(parent_id, dispatch.chord_body, session_id)
    if dispatch.attempt.asked and not dispatch.attempt.dismissed:
        related_to |= {relatives.ASKING}
    return Listing(dispatch.state, dispatch.task, parent_id, dispatch.ended, related_to, dispatch.earlier_count)


def journal_keys(keys: Keys, subject: Subject[S], shard: int) -> tuple[str, str, str]:
    """Three hashes by id: the state, the tip, and the checkpoints of a journal that has any."""
    name = subject.name
    return (
        fleet_state.states_key(keys, name, shard),
        keys.private("tips", name, shard),
        keys.private("pasts", name, shard),
    )


def load(store: Store, subject: Subject[S], shard: int, ids: Sequence[str]) -> dict[str, Journal[S]]:
    """Those that are stored and can be read."""
    found = {}
    for batch in fleet_state.in_batches(ids):
        pipe = store.redis.pipeline(transaction=False)
        for key in journal_keys(store.keys, subject, shard):
            pipe.execute_command("HMGET", key, *batch)
        for subject_id, state, tip, past in zip(batch, *pipe.execute(), strict=True):
            if state is None or tip is None:
                continue
            try:
                journal = Journal(subject, subject_id, subject.decode(state), _read_tip(tip), past and _read_past(past))
            except msgspec.DecodeError:
                log.error("what is stored of %r cannot be read; `roundsman rebuild` restores it", subject_id)
            else:
                found[subject_id] = journal
    return found


def save_sessions(commit: Commit, shard: int, journals: Sequence[Journal[Session]]) -> None:
    _save(commit, SESSIONS, shard, journals)
    _mark_heard(commit, "sessions", shard, journals)


def save_dispatches(commit: Commit, shard: int, changed: Sequence[tuple[Journal[Dispatch], Listing | None]]) -> None:
    """Each comes with the listing that it had when it was last saved."""
    _save(commit, DISPATCHES, shard, [journal for journal, _ in changed])
    indexes = _Indexes(commit.store.keys, shard)
    live: list[Journal[Dispatch]] = []
    ended: list[Journal[Dispatch]] = []
    for journal, before in changed:
        listing = listing_of(journal.state)
        (ended if listing.ended else live).append(journal)
        if listing != before:
            indexes.move(journal, before, listing)
            if newly_earlier := listing.earlier_uses - (before.earlier_uses if before else 0):
                history.keep_earlier(commit, shard, journal.state.earlier[-newly_earlier:])
    indexes.write(commit)
    _mark_heard(commit, "live", shard, live)
    _mark_heard(commit, "ended", shard, ended)
    _keep_history(commit, shard, ended)


def drop_sessions(commit: Commit, shard: int, ids: Sequence[str]) -> None:
    _drop(commit, SESSIONS, shard, ids, ["sessions"])


def drop_dispatches(commit: Commit, shard: int, ids: Sequence[str]) -> None:
    """One that never ended leaves its summary behind now."""
    journals = load(commit.store, DISPATCHES, shard, ids).values()
    indexes = _Indexes(commit.store.keys, shard)
    for journal in journals:
        indexes.move(journal, listing_of(journal.state), None)
    indexes.write(commit)
    _drop(commit, DISPATCHES, shard, ids, ["live", "ended"])
    _keep_history(commit, shard, [journal for journal in journals if not journal.state.ended])


def stored_ids(store: Store, subject: Subject[S], shard: int) -> list[str]:
    return sorted(
        {each.decode() for key in journal_keys(store.keys, subject, shard) for each in store.redis.hkeys(key)}
    )


def drop_stale_listings(commit: Commit, shard: int, journals: Mapping[str, Journal[Dispatch]]) -> None:
    """Take out of the indexes whatever they say of this shard that these journals do not bear out."""
    client, keys = commit.store.redis, commit.store.keys
    wanted = _Indexes(keys, shard)
    for journal in journals.values():
        wanted.move(journal, None, listing_of(journal.state))
    for key in map(bytes.decode, client.scan_iter(fleet_state.index_key(keys, "*"), 1000)):
        ours = {
            each for each in map(bytes.decode, client.zrange(key, 0, -1)) if shard_of(fleet_state.id_in(each)) == shard
        }
        _remove(commit, "ZREM", key, ours - set(wanted.commands["ZADD", key]))
    for key in map(bytes.decode, client.scan_iter(relatives.key(keys, "*"), 1000)):
        ours = {each for each in map(bytes.decode, client.smembers(key)) if shard_of(each) == shard}
        unwanted = ours - set(wanted.commands["SADD", key])
        brief = {each for each, stored in briefs.find(commit.store, shard, list(unwanted)).items() if stored}
        _remove(commit, "SREM", key, unwanted - brief)
    for key, ended in (
        (fleet_state.heard_key(keys, "live", shard), False),
        (fleet_state.heard_key(keys, "ended", shard), True),
    ):
        belong = {each for each, journal in journals.items() if journal.state.ended == ended}
        _remove(commit, "ZREM", key, set(map(bytes.decode, client.zrange(key, 0, -1))) - belong)


def _remove(commit: Commit, command: str, key: str, members: set[str]) -> None:
    if members:
        commit.add(command, key, *members)


def _save(commit: Commit, subject: Subject[S], shard: int, journals: Sequence[Journal[S]]) -> None:
    states: list[Any] = []
    tips: list[Any] = []
    pasts: list[Any] = []
    for journal in journals:
        subject_id = journal.id.encode()
        states += subject_id, _json(journal.state)
        tips += subject_id, _pack(journal.tip)
        if journal.past_changed:
            pasts += subject_id, _pack(journal.past)
            journal.past_changed = False
    for key, values in zip(journal_keys(commit.store.keys, subject, shard), (states, tips, pasts), strict=True):
        if values:
            commit.add("HSET", key, *values)


def _drop(
    commit: Commit, subject: Subject[S], shard: int, ids: Sequence[str], groups: Iterable[fleet_state.Ageing]
) -> None:
    if ids:
        for key in journal_keys(commit.store.keys, subject, shard):
            commit.add("HDEL", key, *ids)
        for group in groups:
            commit.add("ZREM", fleet_state.heard_key(commit.store.keys, group, shard), *ids)


def _mark_heard(commit: Commit, group: fleet_state.Ageing, shard: int, journals: Sequence[Journal[S]]) -> None:
    if journals:
        scored = [part for journal in journals for part in (b"%.3f" % journal.tip.received_at, journal.id)]
        commit.add("ZADD", fleet_state.heard_key(commit.store.keys, group, shard), *scored)


def _keep_history(commit: Commit, shard: int, journals: Sequence[Journal[Dispatch]]) -> None:
    rows = [(journal.tip.received_at, summarise(journal.state)) for journal in journals]
    history.keep(commit, shard, rows)


class _Indexes:
    """Gathers changes to the indexes, so that each key takes one command."""

    def __init__(self, keys: Keys, shard: int) -> None:
        self._keys, self._shard = keys, shard
        self.commands: dict[tuple[str, str], list[object]] = defaultdict(list)

    def move(self, journal: Journal[Dispatch], before: Listing | None, after: Listing | None) -> None:
        keys, commands = self._keys, self.commands
        entry = fleet_state.index_entry(journal.tip.first_received_at, journal.id)
        if before:
            for task in {None, before.task}:
                commands["ZREM", fleet_state.index_key(keys, before.state, task)].append(entry)
            for name in before.related_to.difference(after.related_to if after else ()):
                commands["SREM", relatives.key(keys, name)].append(journal.id)
            if after and after.ended != before.ended:
                commands["ZREM", fleet_state.heard_key(keys, "ended" if before.ended else "live", self._shard)].append(
                    journal.id
                )
        if after:
            for task in {None, after.task}:
                commands["ZADD", fleet_state.index_key(keys, after.state, task)] += b"0", entry
            for name in after.related_to.difference(before.related_to if before else ()):
                commands["SADD", relatives.key(keys, name)].append(journal.id)

    def write(self, commit: Commit) -> None:
        # Removals go first, since a dispatch may leave an index and enter it again.
        for (name, key), values in sorted(self.commands.items(), key=lambda command: "ADD" in command[0][0]):
            commit.add(name, key, *values)
