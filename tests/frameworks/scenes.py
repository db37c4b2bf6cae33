"""For tests whose attempts run in this process."""

import pytest

import roundsman
from roundsman.testing import Harness, Stopped
from tests.support.waiting import until


class Work:
    """What the tool does. The first attempt dies in the step `die`."""

    instructions = "Be brief."

    def __init__(self):
        self.done, self.harness = [], None
        self.before_dying = lambda: None

    def under(self, task, **policy):
        self.harness = Harness(task, **policy)
        return self.harness

    def __call__(self, step):
        self.done.append(step)
        if step == "die" and self.harness.attempt == 1:
            self.before_dying()
            self.harness.crash()
            roundsman.current().activity()
        return f"did {step}." + " filler" * 300 * step.startswith("big")

    def wait_until_saved(self, count):
        until(lambda: len(self.harness._calls) >= count, "the other calls to be saved")


def resumed(harness):
    with pytest.raises(Stopped, match="lost"):
        harness.run()
    return harness.requeue()
