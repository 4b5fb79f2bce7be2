"""Listening, TLS, deadlines, overload and shutdown."""

import datetime
import ipaddress
import json
import ssl
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from callwarden import DeadlineExceeded, Overloaded, Tls, Unavailable
from callwarden.v1 import tools_pb2, tools_pb2_grpc
from tests.support.service import cli, eventually, write

NAP = {
    "tools/nap.py": """
        import subprocess
        from callwarden_sandbox import tool

        @tool(risk="read")
        def nap(seconds: float = 0) -> str:
            subprocess.run(["sleep", str(seconds)])
            return "rested"

        @tool(risk="low")
        def write_slowly(seconds: float) -> str:
            return nap(seconds)
    """
}


def sleepers(service):
    found = psutil.Process(service.process.pid).children(recursive=True)
    return sum(
        process.info["name"] == "sleep" for process in psutil.process_iter(["name"]) if process in found
    )


def certificate(folder, name):
    """A self-signed certificate for the loopback address."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    now = datetime.datetime.now(datetime.UTC)
    made = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(made.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / f"{name}.crt", folder / f"{name}.key"


def test_grpcurl_works_through_reflection(start):
    service = start(NAP)

    def grpcurl(method, *options):
        command = ["grpcurl", "-plaintext", *options, service.grpc, method]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert grpcurl("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    answer = grpcurl(
        "callwarden.v1.ToolService/Call",
        "-H",
        f"authorization: Bearer {service.key()}",
        "-d",
        '{"tool": "nap"}',
    )
    assert (answer["result"]["status"], answer["result"]["output_json"]) == ("STATUS_OK", '"rested"')


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(start, tmp_path, mutual):
    server, ours, theirs = (certificate(tmp_path, name) for name in ("server", "client", "stranger"))
    settings = {"certificate": str(server[0]), "key": str(server[1])} | (
        {"client_ca": str(ours[0])} if mutual else {}
    )
    service = start(NAP | {"callwarden.yaml": json.dumps({"tls": settings})})
    key = service.key()
    assert (
        service.connect(api_key=key, tls=Tls(server[0], *ours) if mutual else Tls(server[0]))
        .call("nap")
        .status
        == "ok"
    )
    for refused in [False, Tls(theirs[0]), *([Tls(server[0]), Tls(server[0], *theirs)] if mutual else [])]:
        with pytest.raises(Unavailable):
            service.connect(api_key=key, tls=refused).call("nap")
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(server[0])
    with urllib.request.urlopen(f"https://{service.http}/readyz", context=trusting) as reply:
        assert reply.status == 200


@pytest.mark.parametrize("option", ["--grpc", "--http"])
def test_no_plaintext_beyond_loopback(tmp_path, option):
    refused = cli("serve", "-w", write(tmp_path, {}), option, "0.0.0.0:0")
    assert (refused.returncode, "allow_plaintext" in refused.stderr) == (1, True)


def test_a_taken_port_is_a_clear_error(start):
    service = start()
    refused = cli("serve", "-w", service.root, "--grpc", service.grpc, "--http", "127.0.0.1:0")
    assert (refused.returncode, "cannot listen" in refused.stderr, "Traceback" in refused.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(("tool", "status"), [("nap", "cancelled"), ("write_slowly", "unknown")])
def test_deadlines_and_cancellation_reach_the_tool(start, tool, status):
    service = start(NAP)
    key = service.key()
    assert service.connect(api_key=key).call(tool, {"seconds": 0}).status == "ok"
    with pytest.raises(DeadlineExceeded):
        service.connect(api_key=key).call(tool, {"seconds": 50}, timeout=1.5)
    eventually(lambda: not sleepers(service))
    with grpc.insecure_channel(service.grpc) as channel:
        request = tools_pb2.CallRequest(tool=tool, arguments_json='{"seconds": 51}')
        pending = tools_pb2_grpc.ToolServiceStub(channel).Call.future(
            request, metadata=[("authorization", f"Bearer {key}")]
        )
        eventually(lambda: sleepers(service))
        pending.cancel()
        eventually(lambda: not sleepers(service))
    eventually(lambda: [each["status"] for each in service.audit(kind="outcome")] == ["ok", status, status])


def test_a_long_call_survives_keepalive_pings(start):
    service = start(NAP)
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with grpc.insecure_channel(service.grpc, options) as channel:
        request = tools_pb2.CallRequest(tool="nap", arguments_json='{"seconds": 5}')
        answer = tools_pb2_grpc.ToolServiceStub(channel).Call(
            request, metadata=[("authorization", f"Bearer {service.key()}")]
        )
    assert answer.result.status == tools_pb2.STATUS_OK


def test_one_tenant_cannot_crowd_out_another(start):
    bounds = "concurrency: {running: 3, running_per_tenant: 2, queued_per_tenant: 2}"
    service = start(NAP | {"callwarden.yaml": bounds})
    flooding = service.client()
    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(flooding.call, "nap", {"seconds": 50})
        eventually(lambda: "callwarden_queued_calls 2.0" in service.get("/metrics")[1])
        with pytest.raises(Overloaded):
            flooding.call("nap", timeout=10)
        assert service.client("globex").call("nap", timeout=10).status == "ok"
        flooding.close()
    eventually(lambda: "callwarden_running_calls 0.0" in service.get("/metrics")[1])
    assert eventually(lambda: service.audit(kind="overload", tenant="acme"))[0]["calls"] == 1


def test_shutdown_lets_calls_finish_then_stops_the_rest(start):
    service = start(NAP | {"callwarden.yaml": "shutdown_seconds: 4"})
    client = service.client()
    with ThreadPoolExecutor(2) as threads:
        long = threads.submit(client.call, "write_slowly", {"seconds": 50})
        eventually(lambda: sleepers(service) == 1)
        short = threads.submit(client.call, "nap", {"seconds": 2})
        eventually(lambda: sleepers(service) == 2)
        processes = psutil.Process(service.process.pid).children(recursive=True)
        service.process.terminate()
        eventually(lambda: service.get("/readyz")[0] == 503)
        assert short.result().status == "ok"
        assert long.exception()
    assert service.process.wait(20) == 0
    assert [each["status"] for each in service.audit(kind="outcome")] == ["ok", "unknown"]
    assert psutil.wait_procs(processes, 10)[1] == []
    assert "Traceback" not in service.log
