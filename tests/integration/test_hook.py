"""`roundsman-hook`, as the process that an agent CLI starts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from roundsman.agents.base import UNDER_RUN_AGENT
from roundsman.core.events.intake import read_event
from tests.support.servers import RedisServer, free_port, redis_program
from tests.support.waiting import until

HOOK = str(Path(sys.executable).with_name("roundsman-hook"))
CALL = {
    "session_id": "s1",
    "hook_event_name": "PostToolUse",
    "tool_name": "Bash",
    "tool_use_id": "t1",
    "tool_input": {"command": "API_TOKEN=hunter2 pytest -q"},
    "tool_response": {"stdout": "the output"},
}
STOP = {"session_id": "s1", "hook_event_name": "Stop", "last_assistant_message": "Done."}


def fire(payload, url, args=("claude",), cwd=None, **variables):
    given = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    env = os.environ | {"ROUNDSMAN_REDIS_URL": url, "TMUX_PANE": "", "TMUX": ""} | variables
    done = subprocess.run([HOOK, *args], input=given, env=env, cwd=cwd, capture_output=True, timeout=20)
    assert (done.returncode, done.stdout) == (0, b"")
    return done.stderr.decode()


def inbox(client, namespace="roundsman"):
    return [read_event(fields["data"]) for _, fields in client.xrange(f"{namespace}:inbox")]


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path, *options).start())
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


def test_a_call_arrives_as_fingerprints_timed_by_redis(redis_server, store):
    before = store.now()

    fire(CALL, redis_server.url, TZ="Asia/Dhaka")

    (event,) = inbox(redis_server.client)
    assert (event.kind, event.session_id, event.dispatch_id) == ("tool.completed", "s1", None)
    assert event.call["tool_class"] == "verify"
    assert before <= event.ts <= store.now()
    stored = str(redis_server.client.xrange("roundsman:inbox"))
    assert "hunter2" not in stored
    assert "the output" not in stored


def test_a_hook_fired_twice_has_one_id_and_the_next_call_another(redis_server):
    for payload in (CALL, CALL, CALL | {"tool_use_id": "t2"}):
        fire(payload, redis_server.url)

    first, again, following = (event.event_id for event in inbox(redis_server.client))
    assert first == again != following


def test_a_payload_with_no_id_is_one_firing_only_for_a_moment(redis_server):
    client = redis_server.client
    fire(STOP, redis_server.url)
    (echo,) = client.keys("*hook-echo*")
    assert client.persist(echo)
    fire(STOP, redis_server.url)
    client.delete(echo)
    fire(STOP, redis_server.url)

    first, again, later = (event.event_id for event in inbox(client))
    assert first == again != later


def test_a_watched_pane_gets_its_heartbeat_and_its_events(redis_server, store):
    client = redis_server.client
    client.set("roundsman:1:pane:box:%7", json.dumps({"dispatch_id": "d1", "attempt": 2}), ex=60)

    fire(CALL, redis_server.url, ROUNDSMAN_HOST="box", TMUX_PANE="%7")
    fire(CALL, redis_server.url, ROUNDSMAN_HOST="another", TMUX_PANE="%7")

    watched, other = inbox(client)
    assert (watched.dispatch_id, watched.attempt, other.dispatch_id) == ("d1", 2, None)
    assert float(client.get("roundsman:1:pane-heard:d1")) == pytest.approx(watched.ts, abs=0.001)
    assert 0 < client.ttl("roundsman:1:pane-heard:d1") <= 86400


def test_under_run_agent_the_stream_alone_reports(redis_server):
    fire(CALL, redis_server.url, **{UNDER_RUN_AGENT: "1"})

    assert inbox(redis_server.client) == []


def test_the_inbox_is_capped(redis_server):
    fill = "for _ = 1, 100500 do redis.call('XADD', KEYS[1], '*', 'data', '') end"
    redis_server.client.eval(fill, 1, "roundsman:inbox")

    fire(CALL, redis_server.url)

    assert redis_server.client.xlen("roundsman:inbox") < 100_200


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_come_from_the_file_and_the_environment_beats_it(redis_server, tmp_path, encoding):
    file = tmp_path / "roundsman.toml"
    file.write_text(f'redis_url = "{redis_server.url}"\r\nnamespace = "mine"\r\n', encoding)

    fire(CALL, "", cwd=tmp_path)
    fire(CALL, "", args=("claude", "--config", str(file)))
    fire(CALL, "", ROUNDSMAN_CONFIG=str(file), ROUNDSMAN_NAMESPACE="other")

    assert [len(inbox(redis_server.client, name)) for name in ("mine", "other")] == [2, 1]


def test_a_user_a_password_a_database_and_a_unix_socket(serve, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    server = serve("--unixsocket", str(path), "--user", "ann", "on", ">p@ss/w", "~*", "+@all")
    database = redis.Redis(port=server.port, db=3, decode_responses=True)

    fire(CALL, f"redis://ann:p%40ss%2Fw@localhost:{server.port}/3")
    fire(CALL, f"unix://ann:p%40ss%2Fw@{path}?db=3")
    complaint = fire(CALL, f"redis://ann:mistaken@127.0.0.1:{server.port}/3")

    with database:
        assert len(inbox(database)) == 2
    assert "WRONGPASS" in complaint
    assert "mistaken" not in complaint


def test_tls_is_verified_unless_the_url_says_otherwise(serve, tmp_path):
    key, certificate, port = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem"), free_port()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = ["--tls-cert-file", certificate, "--tls-key-file", key]
    server = serve("--tls-port", str(port), "--tls-auth-clients", "no", *files)

    fire(CALL, f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}")
    fire(CALL, f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_NONE")
    complaint = fire(CALL, f"rediss://localhost:{port}/0")

    assert len(inbox(server.client)) == 2
    assert "certificate verify failed" in complaint


def test_the_master_is_found_through_the_sentinel_that_answers(redis_server, tmp_path):
    port, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {redis_server.port} 1\n")
    url = f"sentinel://127.0.0.1:{free_port()}/0;sentinel://127.0.0.1:{port}/0?master_name=main"

    with subprocess.Popen([redis_program(), config, "--sentinel"], stdout=subprocess.DEVNULL) as sentinel:
        try:
            until(lambda: not fire(CALL, url), "the sentinel to answer")
        finally:
            sentinel.kill()

    assert len(inbox(redis_server.client)) == 1


def test_the_agent_goes_on_with_redis_away_or_hanging(redis_server):
    assert "nothing was reported" in fire(CALL, f"redis://127.0.0.1:{free_port()}")
    assert "secret" not in fire(CALL, "redis://:secret/@[:x")
    redis_server.freeze()
    assert "Traceback" not in fire(CALL, redis_server.url)


@pytest.mark.parametrize(
    "payload",
    [b"", b"\xff\xfe\x00", b"[1]", b'{"session_id": 1', b"[" * 100_000, b" " * 40_000_000],
    ids=["empty", "binary", "list", "cut", "deep", "huge"],
)
def test_the_agent_goes_on_whatever_the_input(redis_server, payload):
    assert "Traceback" not in fire(payload, redis_server.url)
    assert inbox(redis_server.client) == []


@pytest.mark.parametrize("args", [(), ("--help",), ("aider",), ("claude", "--config"), ("claude", "--config", "none")])
def test_the_agent_goes_on_whatever_the_arguments(redis_server, args):
    assert fire(CALL, redis_server.url, args).startswith("roundsman-hook: nothing was reported")


def test_the_agent_goes_on_if_the_input_never_ends():
    with subprocess.Popen([HOOK, "claude"], stdin=subprocess.PIPE) as hook:
        assert hook.wait(timeout=20) == 0


def test_only_the_standard_library_is_imported():
    code = (
        "import sys; before = set(sys.modules); import roundsman.hook, roundsman.agents as agents;"
        "agents.known_agents(); print(*{name.split('.')[0] for name in sys.modules.keys() - before})"
    )
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert set(imported) - sys.stdlib_module_names == {"roundsman"}


@pytest.mark.parametrize(
    ("agent", "name", "status", "printed"),
    [
        ("cursor", "preToolUse", 1, b""),
        ("cursor", "subagentStart", 1, b""),
        ("claude", "PreToolUse", 1, b""),
        ("cursor", "beforeSubmitPrompt", 0, b'{"continue": true}'),
        ("cursor", "postToolUse", 0, b"{}"),
    ],
)
def test_cursor_is_neither_refused_nor_granted_anything(redis_server, agent, name, status, printed):
    """A permission hook that exits with 0 must allow or deny. Cursor passes over one that exits with 1."""
    payload = json.dumps({"conversation_id": "c1", "hook_event_name": name, "tool_name": "Shell"}).encode()
    env = os.environ | {"ROUNDSMAN_REDIS_URL": redis_server.url, "TMUX_PANE": "", "TMUX": ""}

    done = subprocess.run([HOOK, agent], input=payload, env=env, capture_output=True, timeout=20)

    assert (done.returncode, done.stdout) == (status, printed)
    assert [event.session_id for event in inbox(redis_server.client)] == ["c1"]
