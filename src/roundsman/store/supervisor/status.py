"""The signs that the supervisor is at work, read together for the watchdog, the metrics and the doctor."""

from typing import NamedTuple

from roundsman.store.connection import Store
from roundsman.store.log.listening import Listening, listening

QUIET_AFTER = 4.5
"""Beat looks at the due index every second, and each process says that it is present every two."""
BEHIND_AFTER = 2.0


class SupervisorStatus(NamedTuple):
    listening: Listening
    present: dict[tuple[str, str], float]
    """By part and host: when it last said so."""
    beat: float
    """When a scheduler last looked at the due index; zero if none has within a day."""

    @property
    def now(self) -> float:
        return self.listening.now

    @property
    def lag(self) -> float:
        """The age of the oldest event that no reducer has folded."""
        return self.now - min(self.listening.heard_until)

    def last_seen(self, part: str, host: str | None = None) -> float:
        return max((at for (name, on), at in self.present.items() if name == part and host in (None, on)), default=0.0)

    def runs(self, part: str) -> bool:
        """Beat and the reducer are judged by their work, since a process that hangs still says that it is present."""
        if part == "reducer":
            return self.listening.reducers > 0
        return self.now - (self.beat if part == "beat" else self.last_seen(part)) < QUIET_AFTER


def read_status(store: Store) -> SupervisorStatus:
    pipe = store.redis.pipeline(transaction=False).get(store.keys.private("beat"))
    beat, members = pipe.zrange(store.keys.private("presence"), 0, -1, withscores=True).execute()
    present = {}
    for member, at in members:
        part, _, host = member.decode().partition(" ")
        present[part, host] = at
    return SupervisorStatus(listening(store), present, float(beat or 0))


def overdue(store: Store, duty: str, now: float) -> float:
    """For how long the oldest probe or check that is due has waited for beat."""
    first = store.redis.zrange(store.keys.private("due", duty), 0, 0, withscores=True)
    return max(0.0, now - float(first[0][1])) if first else 0.0


def holds_unstarted(store: Store, token: str) -> bool:
    """Whether a node has received work that it has yet to start."""
    return bool(store.redis.exists(store.keys.private("held", token)))
