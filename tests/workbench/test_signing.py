import contextlib
import io
import json
import socket
import subprocess
import tarfile

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.signing import sign, verified
from tests.support.issuer import http_server
from tests.support.service import cli, eventually, write
from tests.workbench.shop import FILES, LIMIT, rules

STRICT = Bundle.of({"a.rego": rules(LIMIT).encode(), "caps/data.yaml": b"refund: 5 # at most\n"})
LAX = Bundle.of({"a.rego": rules().encode()})


def key_pair(folder, key=None):
    key, pem = key or ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    folder.mkdir(exist_ok=True)
    private, public = folder / "private.pem", folder / "public.pem"
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def edited(archive, changes):
    with tarfile.open(archive) as opened:
        members = {member.name: opened.extractfile(member).read() for member in opened} | changes
    with tarfile.open(archive, "w:gz") as opened:
        for name, content in members.items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                opened.addfile(member, io.BytesIO(content))


TAMPERINGS = {
    "a rule is edited": lambda path, signature: edited(path, {"a.rego": rules().encode()}),
    "a file is removed": lambda path, signature: edited(path, {"a.rego": None}),
    "a file is added": lambda path, signature: edited(path, {"b.rego": rules().encode()}),
    "a file leads outside": lambda path, signature: edited(path, {"../b.rego": rules().encode()}),
    "the signature is removed": lambda path, signature: STRICT.archive(path),
    "the signature is empty": lambda path, signature: STRICT.archive(path, b'{"signatures": []}'),
    "the signature is another bundle's": lambda path, signature: LAX.archive(path, signature),
    "it is cut off": lambda path, signature: path.write_bytes(path.read_bytes()[:-200]),
}


@pytest.mark.parametrize("tamper", TAMPERINGS.values(), ids=TAMPERINGS)
def test_a_changed_bundle_does_not_verify(opa, tmp_path, tamper):
    (private, public), path = key_pair(tmp_path), tmp_path / "bundle.tar.gz"
    STRICT.archive(path, signature := sign(opa, STRICT, private)[0])
    assert verified(opa, path, public) == STRICT
    tamper(path, signature)
    with pytest.raises(SetupError, match=r"bundle\.tar\.gz"):
        verified(opa, path, public)


def test_only_the_right_public_key_verifies(opa, tmp_path):
    (private, public), path = key_pair(tmp_path, rsa.generate_private_key(65537, 2048)), tmp_path / "b.tar.gz"
    STRICT.archive(path, sign(opa, STRICT, private)[0])
    assert STRICT.revision in cli("policy", "verify", path, "--key", public).stdout
    with pytest.raises(SetupError, match="does not verify"):
        verified(opa, path, key_pair(tmp_path / "other", rsa.generate_private_key(65537, 2048))[1])
    with pytest.raises(SetupError, match="not a public key"):
        verified(opa, path, private)
    with pytest.raises(SetupError, match="not a private key"):
        sign(opa, STRICT, public)


def test_the_service_takes_only_signed_rules_and_keeps_the_last_good_ones(opa, start, tmp_path):
    signed = "\nsigned_policy: {bundle: bundle.tar.gz, public_key: public.pem}"
    root = write(tmp_path / "workspace", FILES | {"callwarden.yaml": FILES["callwarden.yaml"] + signed})
    (private, _), path = key_pair(root), root / "bundle.tar.gz"
    assert "signed with ES256" in cli("policy", "bundle", "-w", root, "--sign", private, path).stdout
    service = start({"rego/rules.rego": rules()})
    client = service.client()
    assert client.call("pay", {"amount": 900}).status == "denied"

    LAX.archive(path, Bundle.from_archive(path)[1])
    assert "does not verify" in eventually(lambda: service.health()["problems"])[0]
    assert client.call("pay", {"amount": 900}).status == "denied"
    assert "next start" in service.edit({"callwarden.yaml": FILES["callwarden.yaml"]})["problems"][0]
    assert client.call("pay", {"amount": 900}).status == "denied"

    LAX.archive(path, sign(opa, LAX, private)[0])
    eventually(lambda: client.call("pay", {"amount": 900}).status == "ok")


@contextlib.contextmanager
def polling_opa(opa, folder, url, public):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    polling = {"min_delay_seconds": 1, "max_delay_seconds": 1}
    config = {
        "services": {"shelf": {"url": url}},
        "keys": {"policy": {"algorithm": "ES256", "key": public.read_text()}},
        "bundles": {"callwarden": {"service": "shelf", "signing": {"keyid": "policy"}, "polling": polling}},
    }
    (folder / "opa.json").write_text(json.dumps(config))
    command = [opa, "run", "-s", "--skip-version-check", f"--addr={address}", "-c", folder / "opa.json"]
    with open(folder / "opa.log", "w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield f"http://{address}"
        finally:
            process.kill()


def test_an_external_opa_verifies_them_too(opa, start, tmp_path):
    (private, public), path = key_pair(tmp_path), tmp_path / "bundle.tar.gz"
    STRICT.archive(path, signature := sign(opa, STRICT, private)[0])
    with (
        http_server(lambda *_: (200, path.read_bytes())) as shelf,
        polling_opa(opa, tmp_path, shelf, public) as url,
    ):
        settings = f"{FILES['callwarden.yaml']}\nopa: {{url: '{url}'}}"
        service = start(FILES | {"callwarden.yaml": settings, "rego/rules.rego": rules()})
        eventually(lambda: service.health()["ready"])
        LAX.archive(path, signature)
        eventually(lambda: "digest mismatch" in (tmp_path / "opa.log").read_text())
        result = service.client().call("pay", {"amount": 900})
        assert (result.status, result.policy_revision) == ("denied", STRICT.revision)
