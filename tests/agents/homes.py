"""An empty home folder in which the CLIs talk to the mock model and to nothing else."""

import json
import subprocess

_CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "mock"
sandbox_mode = "read-only"
approval_policy = "on-request"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MOCK_API_KEY", wire_api = "responses" }}
projects."{workspace}".trust_level = "trusted"
"""
_ALLOWED = ("echo", "cat", "sleep")


def make_workspace(folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("hello from the notes\n")
    subprocess.run(["git", "init", "--quiet", str(folder)], check=True)
    return folder


def make_home(home, workspace, url):
    """Write each CLI's settings, and return the variables to run them with."""
    files = {
        ".claude.json": {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "theme": "dark",
            "projects": {str(workspace): {"hasTrustDialogAccepted": True}},
        },
        ".claude/settings.json": {
            "permissions": {"defaultMode": "default", "allow": [f"Bash({name}:*)" for name in _ALLOWED]}
        },
        ".codex/config.toml": _CODEX_CONFIG.format(url=url, workspace=workspace),
        ".gemini/trustedFolders.json": {str(workspace): "TRUST_FOLDER"},
        ".gemini/settings.json": {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "tools": {"allowed": [f"run_shell_command({name})" for name in _ALLOWED]},
        },
        ".config/opencode/opencode.json": {
            "model": "anthropic/claude-sonnet-4-5",
            "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": "fake-key-for-offline-tests"}}},
            "enabled_providers": ["anthropic"],
            "permission": {"edit": "ask", "bash": {"*": "ask", **{f"{name} *": "allow" for name in _ALLOWED}}},
            "autoupdate": False,
            "share": "disabled",
        },
    }
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return {
        "HOME": str(home),
        "ANTHROPIC_BASE_URL": url,
        # Claude tells a subscriber when a limit resets, and does not tell the holder of an API key.
        "CLAUDE_CODE_OAUTH_TOKEN": "fake-token-for-offline-tests",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
        "MOCK_API_KEY": "fake-key-for-offline-tests",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "fake-key-for-offline-tests",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    }
