import pytest

from roundsman.core.events.redaction import redact

SECRET = "hunter2"
# Put together here, so that no scanner takes them for real keys.
TOKENS = [
    "sk-" + "ant-api03-abcdefghijklmnop",
    "sk-" + "abcdefghijklmnopqrstuvwx",
    "ghp" + "_abcdefghijklmnopqrstuvwxyz",
    "github" + "_pat_11abcdefgh_ijklmnop",
    "glpat" + "-abcdefghijklmnop",
    "xoxb" + "-1234-5678-abcdefgh",
    "AKIA" + "ABCDEFGHIJKLMNOP",
    "AIza" + "abcdefghijklmnopqrstuvwxyz",
    "eyJ" + "hbGciOiJub25lIn0.eyJhIjoxfQ.c2ln",
    "q7Zk2LmX9vRt4YbN8cWp3HsD6fJg1AeU",
    "q7Zk2LmX9vRt4/YbN8cWp3HsD6+fJg1AeUx0Qa9z",
    "0123456789abcdef" * 2,
]


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_known_by_its_shape(token):
    assert redact(f"deploy {token} now") == "deploy *** now"


@pytest.mark.parametrize(
    "template",
    [
        "psql postgres://app:{}@db/main",
        "redis://:{}@cache:6379/0",
        "amqp://app:p@ss/{}@broker//",
        "git clone https://{0}{0}{0}@example.com/repo",
        "curl 'https://example.com/?a=1&access_token={}'",
        "curl https://example.com/?key={}",
        "curl -H 'Authorization: Basic {}' example.com",
        'curl -H "X-Api-Key: {}" example.com',
        "curl -H 'Cookie: a=b; session={}' example.com",
        "sent Bearer {}",
        "curl -u admin:{} example.com",
        "curl -sSu 'admin:my {}' example.com",
        "curl --user=admin:{} example.com",
        "mysql -u root -p{}",
        "mysql -pmy{}",
        "mysql -p'a;b {}' shop",
        "sshpass -p {} ssh host",
        "mkdir -p x && redis-cli -a {} ping",
        "ssh host mysql -p{}",
        "docker login -u me -p {}",
        "unheard-of -p {}",
        "['redis-cli', '-a', '{}']",
        "tool --password {}",
        "tool --password='two {}'",
        "tool --api-key={}",
        "aws configure set aws_secret_access_key {}",
        "PGPASSWORD={} psql",
        "export ANYTHING='a b {}'",
        "FOO=a&{} run",
        "db_password={}",
        "connect(password = '{}')",
        '{{"password": "a \\" {}", "user": "me"}}',
        'curl -d "{{\\"client_secret\\":\\"{}\\"}}"',
        "{{'apiKey': '{}'}}",
        "password: two {}",
        "token: |\n  first\n  {}\nnext: 1",
        "CREATE USER a IDENTIFIED BY '{}'",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\n{}",
        'tool --token "cut short {}',
    ],
)
def test_a_secret_is_known_by_its_place(template):
    redacted = redact(template.format(SECRET))
    assert SECRET not in redacted
    assert "***" in redacted


@pytest.mark.parametrize(
    "text",
    [
        "mkdir -p build/out && ls -a build",
        "git commit -a -m fix",
        "find . -name x -print",
        "pytest -p no:cacheprovider tests/test_tokens.py::test_password_reset_for_a_user",
        "curl http://localhost:8000/users/@me",
        "cat src/main/java/com/example/AbstractSingletonProxyFactoryBean.java",
        "/srv/scikit-learn__scikit-learn__0.21/sklearn/v2/x86_64/base.py",
        "5 passed, max_tokens: 4096",
        "Enter your password to continue",
        "Password:",
        "if token == expected:",
        "用量已达上限",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_what_surrounds_a_secret_is_kept():
    assert redact("redis://app:pw@a:1/0 and redis://b:2/0") == "redis://app:***@a:1/0 and redis://b:2/0"
    assert redact("curl -H 'Authorization: Bearer abc' example.com") == "curl -H 'Authorization: ***' example.com"
    assert redact('{"token": "abc", "user": "me"}') == '{"token": ***, "user": "me"}'
    assert redact("CI=1 make; ls") == "CI=*** make; ls"
