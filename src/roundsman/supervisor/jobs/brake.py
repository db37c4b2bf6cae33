"""The fleet brake: one alarm, a few recoveries on trial, and more only as those succeed."""

from functools import cached_property

from roundsman.core.events.records import Gap, Verdict
from roundsman.core.rules import brake
from roundsman.core.state.dispatches import Dispatch
from roundsman.store.fleet import fleet_state
from roundsman.store.keys import SHARDS
from roundsman.store.ledger.rows import Row
from roundsman.store.log.listening import listening
from roundsman.store.supervisor import gates
from roundsman.store.supervisor.alarms import clear_alarm, raise_alarm
from roundsman.supervisor.context import Context

SAMPLE = 64
"""Of each shard's live dispatches."""


class Brake:
    """Lives for one job, and looks at the fleet at most once."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store

    def holds_back(self, verdict: Verdict, dispatch: Dispatch) -> bool:
        """Whether the brake has a say in this recovery, which is then free of charge."""
        return brake.applies_to(verdict, dispatch) and self._is_on

    def admits(self, row: Row, verdict: Verdict) -> bool:
        return gates.take_trial(self._store, verdict.action, row.id, self._proved)

    def review(self) -> None:
        """Take the brake off once the trouble has passed, and keep it on while its trials are open."""
        if gates.brake_is_on(self._store):
            census, _ = self._census
            open_trials = [each for each in self._trials if not each.ended and each.dispatch_id not in self._proved]
            calm = census.stuck + len(open_trials) <= self._context.settings().brake.fraction / 2 * census.at_work
            if not calm:
                return gates.keep_brake_on(self._store)
            gates.release_brake(self._store)
        clear_alarm(self._store, "brake", "fleet")
        return None

    @cached_property
    def _is_on(self) -> bool:
        if gates.brake_is_on(self._store):
            return True
        limits, (census, scale) = self._context.settings().brake, self._census
        stuck = round(census.stuck * scale)
        if stuck < limits.minimum or census.stuck < limits.fraction * census.at_work:
            return False
        gates.keep_brake_on(self._store)
        message = (
            f"the brake is on: {stuck} of {round(census.at_work * scale)} dispatches are stuck at once, so the cause "
            f"is likely shared; {limits.trials} are being recovered on trial, and the rest as those succeed"
        )
        raise_alarm(self._store, "brake", "fleet", message)
        return True

    @cached_property
    def _moment(self) -> tuple[float, list[Gap]]:
        heard = listening(self._store)
        return heard.now, heard.gaps

    @cached_property
    def _census(self) -> tuple[brake.Census, float]:
        """Of a sample, and how many dispatches each one in it stands for."""
        pipe = self._store.redis.pipeline(transaction=False)
        for shard in range(SHARDS):
            key = fleet_state.heard_key(self._store.keys, "live", shard)
            pipe.zcard(key).zrandmember(key, SAMPLE)
        replies = pipe.execute()
        ids = [each.decode() for sample in replies[1::2] for each in sample or ()]
        dispatches = fleet_state.read_dispatches(self._store, ids).values()
        census = brake.take_census(((each, self._context.policies.of(each)) for each in dispatches), *self._moment)
        return census, sum(replies[::2]) / max(1, len(ids))

    @cached_property
    def _trials(self) -> list[Dispatch]:
        return list(fleet_state.read_dispatches(self._store, gates.trials(self._store)).values())

    @cached_property
    def _proved(self) -> list[str]:
        policy_of = self._context.policies.of
        return [
            each.dispatch_id for each in self._trials if brake.has_proved_itself(each, policy_of(each), *self._moment)
        ]
