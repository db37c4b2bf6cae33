"""The `ssl_*` options of a Sentinel URL are all that it takes to reach both the sentinels and the master by TLS."""

import subprocess
from contextlib import closing, contextmanager

import pytest

from roundsman.errors import Unreachable
from roundsman.settings import load_settings
from roundsman.store.connection import Store
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs.triggers import require_broker
from tests.integration.test_hook import CALL, fire, inbox
from tests.support.servers import LOGIN, PASSWORD, Certificate, free_port, redis_program
from tests.support.variants import TlsRedis
from tests.support.waiting import until


@contextmanager
def behind_a_sentinel(folder, certificate, *, secure=True):
    """The master, and a URL without options for TLS. The sentinel has a password of its own."""
    master, port = TlsRedis(folder, certificate=certificate).start(), free_port()
    (config := folder / "sentinel.conf").write_text(
        f"bind 127.0.0.1\nlogfile {folder}/sentinel.log\nrequirepass own\n"
        f"sentinel monitor main 127.0.0.1 {master.tls_port} 1\nsentinel auth-pass main {PASSWORD}\n"
    )
    ports = ["--port", "0" if secure else str(port), *certificate.serving(port if secure else free_port())]
    with subprocess.Popen([redis_program(), config, "--sentinel", *ports]) as sentinel:
        try:
            until(lambda: (log := folder / "sentinel.log").exists() and "+monitor" in log.read_text(), "the sentinel")
            yield master, f"sentinel://{LOGIN}127.0.0.1:{free_port()}/0;sentinel://{LOGIN}127.0.0.1:{port}/0"
        finally:
            sentinel.kill()
            master.kill()


def write_settings(folder, url, more=""):
    (config := folder / "roundsman.toml").write_text(
        f'redis_url = "{url}"\n[celery.broker_transport_options]\nsentinel_kwargs = {{ password = "own"{more} }}'
    )
    return config


@pytest.mark.parametrize("secure", [True, False], ids=["sentinels too", "master alone"])
def test_the_store_the_hook_the_broker_and_the_backend_reach_the_master(tmp_path, secure):
    certificate = Certificate(tmp_path)
    with behind_a_sentinel(tmp_path, certificate, secure=secure) as (master, url):
        url += f"?master_name=main&{certificate.query}"
        settings = load_settings(write_settings(tmp_path, url, "" if secure else ", ssl = false"))

        assert fire(CALL, url, cwd=tmp_path) == ""
        with closing(Store(settings)) as store, App(lambda: settings) as app:
            require_broker(app)
            with app.connection_for_write() as connection:
                connection.default_channel.client.set("broker", "here")
            app.backend.client.set("backend", "here")
            app.backend.client.connection_pool.disconnect()

            assert store.redis.mget("broker", "backend") == [b"here"] * 2
        assert len(inbox(master.client)) == 1


@pytest.mark.parametrize("secure", [True, False], ids=["sentinel", "master"])
def test_a_certificate_that_is_not_trusted_is_refused(tmp_path, secure):
    with behind_a_sentinel(tmp_path, Certificate(tmp_path), secure=secure) as (_, url):
        url += "?master_name=main&ssl_cert_reqs=required"
        settings = load_settings(write_settings(tmp_path, url, "" if secure else ", ssl = false"))

        assert "certificate verify failed" in fire(CALL, url, cwd=tmp_path)
        with closing(Store(settings)) as store, pytest.raises(Unreachable, match="certificate verify failed") as error:
            store.check_format()
        assert "s3cret" not in str(error.value)
        with App(lambda: settings) as app, pytest.raises(Unreachable):
            require_broker(app)
