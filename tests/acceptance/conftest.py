import socket
from contextlib import suppress

import pytest
from redis import RedisError

from roundsman.store.log.streams import LogReader, encode_event
from tests.support import variants
from tests.support.fleet import QUICK, Fleet, Site
from tests.support.rabbitmq import RabbitMQ
from tests.support.servers import RedisServer


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    """None unless a variant has it as the broker."""
    if not variants.CHOSEN & {"rabbitmq", "quorum"}:
        yield None
        return
    celery = variants.QUORUM if "quorum" in variants.CHOSEN else {}
    server = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), celery).start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory, rabbit):
    folder = tmp_path_factory.mktemp("site")
    redis = variants.make_redis(folder).start()
    site = Site(folder, redis, rabbit=rabbit)
    try:
        site.up()
        if "cluster" in variants.CHOSEN:
            redis.move_slot()
        if variants.CHOSEN & {"sentinel", "cluster"}:
            site.fail_over()
        yield site
    finally:
        site.close()
        redis.kill()


@pytest.fixture
def fleet(shared_site, tmp_path):
    """Nodes of the test's own, beside a supervisor that it shares and must not disturb."""
    fleet, began = Fleet(shared_site, tmp_path), shared_site.store.now()
    yield fleet
    _show_events(shared_site, began)
    fleet.close()
    _show_logs(*fleet.nodes, shared_site.supervisor)


@pytest.fixture
def own_fleet(tmp_path, rabbit):
    """Makes a fleet with its own Redis, or that of the fleet `beside` it. It has no supervisor until `site.up()`."""
    made = []

    def make(settings=QUICK, *, durable=False, beside=None, **urls):
        folder = tmp_path / f"site{len(made)}"
        folder.mkdir()
        redis = beside.site.redis if beside else variants.make_redis(folder, durable=durable).start()
        urls = {name: url(redis) if callable(url) else url for name, url in urls.items()}
        made.append(Fleet(Site(folder, redis, settings, rabbit=rabbit, **urls), folder))
        return made[-1]

    yield make
    for fleet in made:
        _show_events(fleet.site, 0)
        fleet.close()
        fleet.site.close()
        fleet.site.redis.kill()
        _show_logs(*fleet.site.processes)


@pytest.fixture
def other_redis(tmp_path_factory):
    """For a broker or result backend that fails apart from the ledger."""
    server = RedisServer(tmp_path_factory.mktemp("other"), durable=True).start()
    yield server
    server.kill()


@pytest.fixture
def closed_port():
    """Ours for the length of the test, with nothing listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def _show_logs(*processes):
    """pytest shows this only for a test that failed."""
    for process in processes:
        print(f"--- {process.log.name}\n{process.output()[-2500:]}")


def _show_events(site, since):
    log = LogReader(site.store)
    log.skip_to(since)
    with suppress(RedisError):
        for event in [event for event in log.read() if event.kind not in ("round", "activity")][-50:]:
            print(encode_event(event).decode().partition('"ts":')[2][7:400])
