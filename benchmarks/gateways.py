"""Starts MCP Toolbox and ContextForge, each with the tools `small` and `large`, and nothing that calls home."""

import contextlib
import json
import secrets
import socket
import subprocess
import time

import httpx

from benchmarks.web_site import SIZES


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def listening(folder, command, ready, env):
    """Gives the URL of a server that takes --port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / f"{command[0].name}.log"
    with (
        log.open("w") as output,
        running(*command, "--port", port, cwd=folder, env=env, stdout=output, stderr=output) as process,
    ):
        deadline = time.monotonic() + 300
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            with contextlib.suppress(httpx.HTTPError):
                httpx.get(url + ready, trust_env=False).raise_for_status()
                break
            time.sleep(0.2)
        yield url


@contextlib.contextmanager
def toolbox(environment, folder, site):
    """Gives its MCP URL and the headers to send. It has no authentication."""
    number = {"name": "n", "type": "integer", "description": "A number."}
    tool = {"kind": "tool", "type": "http", "source": "site", "method": "GET", "queryParams": [number]}
    parts = [
        {"kind": "source", "name": "site", "type": "http", "baseUrl": site, "allowPrivateNetworks": True},
        *(tool | {"name": size, "description": size, "path": f"/{size}"} for size in SIZES),
    ]
    (folder / "toolbox.yaml").write_text("\n---\n".join(map(json.dumps, parts)))
    [binary] = environment.glob("lib/*/site-packages/toolbox_server/bin/toolbox")
    options = [
        "--config",
        "toolbox.yaml",
        "--disable-version-check",
        "--disable-reload",
        "--log-level",
        "error",
    ]
    with listening(folder, [binary, *options], "/", {}) as url:
        yield f"{url}/mcp", {}


@contextlib.contextmanager
def contextforge(environment, folder, site):
    """One worker on SQLite, with a token for its administrator. Its rate limits are off."""
    secret_names = ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD")
    secret_names += ("PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD")
    off = ("MCPGATEWAY_CATALOG_ENABLED", "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK", "OTEL_ENABLE_OBSERVABILITY")
    off += (
        "OBSERVABILITY_ENABLED",
        "LLMCHAT_ENABLED",
        "RATE_LIMITING_ENABLED",
        "RATE_LIMITING_REDIS_ENABLED",
    )
    off += ("PASSWORD_CHANGE_ENFORCEMENT_ENABLED", "COMPRESSION_ENABLED")
    env = {
        **{name: f"Aa1!{secrets.token_urlsafe(40)}" for name in secret_names},
        **dict.fromkeys(off, "false"),
        "HOME": str(folder),
        "DATABASE_URL": f"sqlite:///{folder}/contextforge.db",
        "CACHE_TYPE": "memory",
        "SSRF_ALLOW_LOCALHOST": "true",
    }
    mint = [environment / "bin/python", "-m", "mcpgateway.utils.create_jwt_token", "--admin"]
    token = subprocess.run(
        [*mint, "--username", "admin@example.com"],
        env=env,
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    ).stdout.split()[-1]
    headers = {"authorization": f"Bearer {token}"}
    command = [environment / "bin/mcpgateway", "--host", "127.0.0.1", "--no-access-log"]
    with listening(folder, command, "/health", env) as url:
        for size in SIZES:
            tool = {"name": size, "url": f"{site}/{size}", "integration_type": "REST", "request_type": "GET"}
            tool["input_schema"] = {"type": "object", "properties": {"n": {"type": "integer"}}}
            made = httpx.post(
                f"{url}/tools", json={"tool": tool}, headers=headers, timeout=60, trust_env=False
            )
            assert made.is_success, made.text
        yield f"{url}/mcp/", headers
