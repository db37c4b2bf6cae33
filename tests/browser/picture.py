"""Takes the manual's picture of the dashboard, from a made-up fleet: python -m tests.browser.picture [FILE]"""

import random
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager

from roundsman.core.events.records import Join, Metrics, Parent
from roundsman.settings import Settings
from roundsman.store.connection import Store
from tests.browser.chromium import chromium
from tests.support.dashboard import serving
from tests.support.reducers import folding
from tests.support.servers import RedisServer
from tests.support.stories import Story

LOOP = "Bash: pytest tests/test_billing.py -q (failed)\nEdit: src/billing/invoice.py"
LOOPED = "the same 2 calls went round with the same results, 14 calls in all"
STACK = 'File "reports/weekly.py", line 88, in fetch_orders\n    rows = cursor.execute(query)'
PROMPT = "Bash: git push origin fix/refund-rounding\nDo you want to proceed?\n❯ 1. Yes    2. No"
TOOLS = [("Read", "a.py"), ("Edit", "a.py"), ("Edit", "b.py"), ("Bash", "pytest -q"), ("TodoWrite", "")]

_random = random.Random(7)


def _story(task, ago, agent=True, **options):
    ids = [str(uuid.UUID(int=_random.getrandbits(128))) for _ in range(2)]
    options = {"node": f"celery@worker-{_random.randint(1, 4)}", **options}
    return Story(ids[0], task, ago=ago, session_id=ids[1] if agent else None, **options)


def _troubles():
    release = _story("agents.release", 3000).start().after(2990).tool("Task")
    looping = _story("agents.fix_issue", 2700, issue_ref="BILL-412").ledger("queued").after(40)
    looping.start(parent=Parent(dispatch_id=release.id))
    looping.tell("subagent.started", agent_role="reviewer").tool("Read", agent_role="reviewer")
    looping.tell("subagent.stopped", agent_role="reviewer", outcome="ok")
    figures = {"inactivity_ms": 4000, "no_progress_ms": 410_000, "activity_since_progress": 28}
    looping.after(420).tool("Bash", "pytest").judge("loop", "compact_and_resume", LOOPED, evidence=LOOP, **figures)
    looping.recover("compact_and_resume", "compacted and resumed")
    for left in (1, 0):
        looping.after(560).judge("loop", "requeue", LOOPED, evidence=LOOP, **figures).requeue(left).after(45).start()
    looping.tell("cost.incurred", metrics=Metrics(cost_usd=3.84)).tool("Edit")
    looping.after(690).judge("loop", "fail", LOOPED, evidence=LOOP, **figures).fail()
    child = _story("ci.run_tests", 2500, agent=False).start(parent=Parent(dispatch_id=looping.id)).after(80)
    child.ledger("completed").after(2).tell("dispatch.joined", join=Join(wait_started_at=child.at - 82))

    pane = _story("agents.review", 900, runtime="tmux", node="build-2").start().tool("Bash")
    pane.after(720).stall("approval", PROMPT, "agents:2.0")
    lost = _story("agents.research", 1500).start().after(1380)
    lost.judge("lost", "requeue", "no heartbeat came from celery@worker-5 for 30s").requeue().after(2).start()
    hung = _story("reports.weekly", 2400, agent=False).start().after(900)
    hung.judge("inactivity", "requeue", "it showed no activity for 10m", evidence=STACK).requeue().start().after(200)
    return [release, looping, child, pane, lost.after(110).tool("Grep"), hung.ledger("completed")]


def _routine():
    for number in range(34):
        age = _random.randint(60, 1500)
        story = _story(_random.choice(["agents.fix_issue", "agents.review"]), age, issue_ref=f"BILL-{380 + number}")
        story.start().after(age - _random.randint(1, 40)).tool(*_random.choice(TOOLS))
        yield story.tell("dispatch.progressed", name=_random.choice(["reproduced", "patch written", "outline"]))
    for _ in range(9):
        yield _story("agents.research", 50, agent=False).ledger("queued")
    for task, runs, length, failing in (("agents.fix_issue", 260, 700, 0.06), ("ci.run_tests", 420, 90, 0.01)):
        for _ in range(runs):
            story = _story(task, _random.randint(2000, 84000), agent=False).start()
            story.after(length * _random.uniform(0.3, 2))
            yield (
                story.ledger("failed", detail="TimeoutError: the build server did not answer (ci.py:41 in submit)")
                if _random.random() < failing
                else story.ledger("completed")
            )


@contextmanager
def busy_night():
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder).start()
        try:
            with closing(Store(Settings(redis_url=server.url))) as store, folding(store) as feed:
                feed(event for story in (*_troubles(), *_routine()) for event in story)
                with serving(store, flower="http://localhost:5555") as site:
                    yield site
        finally:
            server.kill()


def main(file="docs/dashboard.png"):
    with busy_night() as site, chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(site.url)
        page.get_by_text("Supervising", exact=False).wait_for()
        page.screenshot(path=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
