import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from callwarden import Unauthenticated
from tests.support.issuer import issuing
from tests.support.service import cli, eventually, serving

WHO = """
    from callwarden_sandbox import Context, tool

    @tool(risk="read")
    def who(ctx: Context) -> list:
        return [ctx.tenant, ctx.subject, ctx.end_user, ctx.attributes]
"""


@pytest.fixture(scope="module")
def issuer():
    with issuing() as running:
        yield running


@pytest.fixture(scope="module")
def service(tmp_path_factory, issuer):
    settings = f"oidc: [{{issuer: '{issuer.url}', audience: callwarden, attribute_claims: [org.region]}}]"
    with serving(
        tmp_path_factory.mktemp("identity"), {"callwarden.yaml": settings, "tools/who.py": WHO}
    ) as running:
        yield running


def works(client):
    try:
        return client.call("who").output
    except Unauthenticated:
        return None


def create(service, *more):
    made = cli(
        "keys",
        "create",
        "--workspace",
        service.root,
        "--tenant",
        "acme",
        "--subject",
        "bot",
        "--role",
        "agent",
        *more,
    )
    assert made.stdout.count("\n") == 1, made
    return made.stdout.strip()


def test_a_key_works_until_it_is_revoked(service):
    key = create(service, "--attribute", "team=007", "--attribute", "level:=3")
    client = service.connect(api_key=key)
    assert works(client) == ["acme", "bot", None, {"team": "007", "level": 3}]
    listed = json.loads(cli("keys", "list", "-w", service.root, "--json").stdout.splitlines()[-1])
    assert cli("keys", "revoke", "-w", service.root, listed["id"]).returncode == 0
    with pytest.raises(Unauthenticated, match="revoked"):
        client.call("who")
    assert [each["key_id"] for each in service.audit(kind="key_revoked")] == [listed["id"]]


def test_a_key_expires(service):
    client = service.connect(api_key=create(service, "--expires-in", "4s"))
    assert works(client)
    eventually(lambda: not works(client))
    with pytest.raises(Unauthenticated, match="expired"):
        client.list_tools()


def test_a_key_is_stored_only_as_a_hash(service):
    key = service.key()
    assert works(service.connect(api_key=key))
    stored = b"".join(path.read_bytes() for path in service.state.iterdir() if path.is_file())
    assert key.rpartition("_")[2].encode() not in stored
    assert service.state.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "spoil", [lambda key: key[:-1] + "x", lambda key: key[:15], lambda key: " ", lambda key: "a.b.c"]
)
def test_a_wrong_key_is_refused(service, spoil):
    assert not works(service.connect(api_key=spoil(service.key())))


def test_a_token_names_the_caller(service, issuer):
    assert works(service.connect(token=issuer.token(org={"region": "eu"}))) == [
        "acme",
        "bot",
        None,
        {"org.region": "eu"},
    ]
    acting = service.connect(token=lambda: issuer.token(sub="ana", act={"sub": "bot"}))
    assert works(acting)[1:3] == ["bot", "ana"]
    assert not works(acting.for_user("bo"))


@pytest.mark.parametrize(
    "changes",
    [
        {"exp": 1},
        {"exp": None},
        {"nbf": time.time() + 86400},
        {"aud": "another"},
        {"aud": None},
        {"iss": "https://elsewhere.example"},
        {"tenant": None},
        {"tenant": ["acme", "globex"]},
        {"sub": None},
        {"roles": {"agent": True}},
        {"act": {}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_token_with_a_bad_claim_is_refused(service, issuer, changes):
    assert not works(service.connect(token=issuer.token(**changes)))


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [(None, "none"), ("x" * 32, "HS256"), (ec.generate_private_key(ec.SECP256R1()), "ES256")],
)
def test_a_token_that_the_issuer_did_not_sign_is_refused(service, issuer, key, algorithm):
    assert not works(service.connect(token=jwt.encode(issuer.claims(), key, algorithm, {"kid": "first"})))


def test_a_new_signing_key_is_fetched_but_strangers_cannot_force_fetches(service, issuer):
    issuer.rotate("second")
    eventually(lambda: works(service.connect(token=issuer.token())))
    before, began = issuer.fetches, time.monotonic()
    for number in range(30):
        forged = jwt.encode(issuer.claims(), issuer.keys["first"], "ES256", {"kid": str(number)})
        assert not works(service.connect(token=forged))
    assert issuer.fetches - before <= 1 + (time.monotonic() - began) / 2
