import pytest

from roundsman.errors import BadInput
from roundsman.supervisor.jobs.handlers import health_report, requeue
from roundsman.supervisor.jobs.triggers import _read_arguments
from roundsman.supervisor.jobs.watching import watch


@pytest.mark.parametrize(
    ("trigger", "name", "given", "read"),
    [
        (requeue, "attempt", "2", 2),
        (requeue, "attempt", "null", None),
        (requeue, "reason", "null", "null"),
        (watch, "policy", "null", None),
        (watch, "restart", ["claude", "-c"], ["claude", "-c"]),
    ],
)
def test_arguments_may_come_as_text(trigger, name, given, read):
    assert _read_arguments(trigger, ("id",), {name: given})[name] == read


@pytest.mark.parametrize(
    ("trigger", "name", "given"),
    [(requeue, "attempt", True), (requeue, "attempt", 0), (watch, "tmux", "-t"), (health_report, "task", 1)],
)
def test_an_unusable_argument_is_named_in_one_line(trigger, name, given):
    with pytest.raises(BadInput, match=rf"^{name} cannot be used: .*; roundsman.{trigger.__name__} takes .*\Z"):
        _read_arguments(trigger, ("id",), {name: given})
