"""Today's service opens the state of 0.1.0 whole."""

import json
import time
from base64 import b32decode
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from tests.audit.released import restore
from tests.audit.support import audit, listed, said
from tests.support.service import serving


def test_the_audit_is_read_and_verified_before_the_service_has_started(tmp_path):
    kept = restore(tmp_path)
    (checkpoint := tmp_path / "checkpoint.json").write_text(kept["checkpoint"])
    assert "Not checked" not in said("verify", "-w", tmp_path, "--checkpoint", checkpoint)
    records = listed("-w", tmp_path, "--tenant", "acme", "--end-user", "ana", "--run", "run-1")
    assert [(each["kind"], each["call_id"]) for each in records] == [
        (kind, kept["booked"]["call_id"]) for kind in ("decision", "outcome")
    ]

    (key := tmp_path / "key.pem").write_text(said("public-key", "-w", tmp_path))
    said("export", "-w", tmp_path, "--tenant", "acme", "-o", export := tmp_path / "acme.jsonl")
    assert "globex" not in export.read_text()
    assert "wrong_tenant" not in export.read_text()
    assert "2 records lack details that named other tenants" in said("verify", export, "--public-key", key)
    assert (
        audit("verify", export, "--public-key", key, "--checkpoint", checkpoint, "--allow-unsigned").exit_code
        == 0
    )


def test_keys_held_calls_results_and_artifacts_work(tmp_path):
    kept = restore(tmp_path)
    with serving(tmp_path) as service:
        client = service.connect(api_key=kept["agent"]).for_user("ana")
        again = client.call("book", {"item": "desk"}, idempotency_key="k1")
        assert (again.replayed, {"call_id": again.call_id, "output": again.output}) == (True, kept["booked"])
        assert b"".join(client.download(kept["artifact"])) == b"all is well"

        secret = b32decode(parse_qs(urlsplit(kept["totp"]).query)["secret"][0])
        code = TOTP(secret, 6, SHA1(), 30).generate(time.time()).decode()
        assert service.connect(api_key=kept["approver"]).approve(kept["held"], totp=code).status == "ok"
        assert client.wait(kept["held"], 20).output == "deployed 7"

        auditor, operator = (
            service.client("acme", "aud", ["auditor"]),
            service.client("ops", "op", ["operator"]),
        )
        assert auditor.call_story(kept["held"])["reviews"][0]["mfa"] is True
        assert "globex" not in json.dumps(auditor.search_audit(1000))
        [hidden] = auditor.search_audit(call_id=kept["hidden"])
        assert not {"tool", "tool_version", "hidden_because"} & {*hidden, *hidden["details"]}
        assert auditor.search_audit(tool="merger_plans") == []
        assert "merger_plans" not in auditor.count_calls("1400d")["total"]["tools"]
        assert operator.search_audit(tool="merger_plans")[0]["details"]["hidden_because"]
    assert "OK" in said("verify", "-w", tmp_path)
