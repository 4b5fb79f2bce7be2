"""Checkpoints leave the service by themselves."""

import json
import time

from tests.audit.support import audit, change, said
from tests.support.service import eventually, serving
from tests.support.sites import site


def test_a_channel_gets_its_tenants_checkpoints_whatever_else_fails(tmp_path):
    with site() as web:
        hook = {"webhook": f"{web.url}/hook", "signing_secret": {"env": "SIGNING"}, "use": "audit"}
        settings = {
            "channels": {"vault": hook | {"tenants": ["acme"]}},
            "audit": {
                "checkpoint_minutes": 0.005,
                "checkpoints_to": [{"folder": "taken/kept"}, {"file": "all.jsonl"}],
            },
        }
        files = {"callwarden.yaml": json.dumps(settings), "taken": "a file"}
        with serving(tmp_path, files, {"SIGNING": "s"}) as service:
            service.key("globex")
            service.key("acme")
            [asked] = eventually(lambda: web.asked)
            assert "Writing a checkpoint failed" in eventually(lambda: service.health()["problems"])[0]
            assert service.health()["ready"]
            time.sleep(1.5)
            assert len(web.asked) == 1  # Nothing has happened since.
            service.key("acme")
        assert len(web.asked) == 2
    assert b"globex" not in asked.body
    (body := tmp_path / "body.json").write_bytes(web.asked[1].body)
    for place in (body, tmp_path / "all.jsonl"):
        assert "They agree" in said("verify", "-w", tmp_path, "--checkpoint", place)
    change(tmp_path, "DELETE FROM audit WHERE tenant = 'acme' AND seq = 2")
    for place in (body, tmp_path / "all.jsonl"):
        assert "cut off after record 1" in audit("verify", "-w", tmp_path, "--checkpoint", place).output
