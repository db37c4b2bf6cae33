"""Runs the same cases on two fleets, and says where they differ."""

from collections import defaultdict
from dataclasses import dataclass
from textwrap import indent

from tests.differential.cases import Case, generate
from tests.differential.older_celery import are_same_answer
from tests.differential.outcomes import read_outcomes
from tests.differential.programs import Program
from tests.differential.side import started

AT_ONCE = 200
"""How many cases are under way together."""


@dataclass(frozen=True)
class Difference:
    seed: int
    case: Case
    findings: list[str]

    def __str__(self):
        heading = f"--seed {self.seed} --case {self.case.number}: {self.case.habit}"
        return "\n".join([heading, indent(self.case.source, "    "), indent("\n".join(self.findings), "  ! ")])


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    bodies: dict[str, int]
    """How many ran on each side."""


def compare(folder, seed, numbers, *, installed=True, progress=lambda _done: None):
    """Without `installed`, the second fleet is bare too."""
    cases = [generate(seed, number) for number in numbers]
    name = "installed" if installed else "also-bare"
    with (
        started("bare", folder / "bare", installed=False) as bare,
        started(name, folder / name, installed=installed) as other,
    ):
        programs = {side: [Program(case, side.fleet.app) for case in cases] for side in (other, bare)}
        for side in programs:
            side.wait_until_ready()
        for start in range(0, len(cases), AT_ONCE):
            _run_together({side: each[start : start + AT_ONCE] for side, each in programs.items()})
            progress(min(start + AT_ONCE, len(cases)))
        other.check_supervision()
        # Read last of all, so that a body which runs again long after its case has ended is counted too.
        outcomes = {side.name: read_outcomes(side.fleet, programs[side]) for side in (bare, other)}
    differences = [
        Difference(seed, case, findings)
        for case in cases
        if (findings := list(differences_between({name: each[case.number] for name, each in outcomes.items()})))
    ]
    bodies = {name: sum(outcome.bodies.total() for outcome in each.values()) for name, each in outcomes.items()}
    return Comparison(differences, bodies)


def _run_together(programs):
    for index in range(max(len(program.case.rounds) for each in programs.values() for program in each)):
        for pair in zip(*programs.values(), strict=True):
            for program in pair:
                program.run_round(index)
        for side in programs:
            side.wait_until_idle()
            side.forget_finished_chords()


def differences_between(outcomes):
    """Takes one case's outcomes by the name of their side, and yields a line for each difference."""
    for name, outcome in outcomes.items():
        for crash in dict.fromkeys(outcome.crashes):
            yield f"a message KILLS THE WORKER, {name}: an exception reached Celery's consumer\n{crash.rstrip()}"
    (first_name, first), (second_name, second) = outcomes.items()
    for body in sorted(first.bodies | second.bodies):
        if first.bodies[body] != second.bodies[body]:
            yield f"runs of {body}: {first.bodies[body]} {first_name}, {second.bodies[body]} {second_name}"
    # Results that share an id differ alike, and get one line.
    places = defaultdict(list)
    for where in first.answers | second.answers:
        if not are_same_answer(first.answers.get(where), second.answers.get(where)):
            places[first.answers.get(where), second.answers.get(where)].append(where)
    for (one, other), (where, *more) in places.items():
        yield f"{where}{f' and {len(more)} more' if more else ''}: {one} {first_name}, {other} {second_name}"
