"""The test fleet's app, with a fault in our own code at each seam for which a file `fault-SEAM` exists."""

import pkgutil
from functools import wraps

from tests.support.tasks import app
from tests.support.tasks.kit import FOLDER

SEAMS = {
    "receiving": "roundsman.node.consumer.deliveries:Deliveries.describe",
    "claiming": "roundsman.node.task.attempt:RunningAttempt.claim",
    "committing": "roundsman.node.task.attempt:RunningAttempt.commit",
    "publishing": "roundsman.node.task.trace:Trace.identify_next_step",
    "storing": "roundsman.node.task.attempt:RunningAttempt.confirm",
}


def spoil(seam, where):
    owner, _, name = where.rpartition(".")
    original = pkgutil.resolve_name(where)

    @wraps(original)
    def spoiled(*args, **kwargs):
        if (FOLDER / f"fault-{seam}").exists():
            raise ZeroDivisionError(f"a fault in {seam}")
        return original(*args, **kwargs)

    setattr(pkgutil.resolve_name(owner), name, spoiled)


for each in SEAMS.items():
    spoil(*each)

__all__ = ["app"]
