"""Hosts, addresses and rules as plain values. Nothing here opens a socket."""

import asyncio
import base64
from ipaddress import IPv4Address, IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwarden.registry.declaration import YamlDeclaration
from callwarden.registry.tool import Definition, SqlAction
from callwarden_policy.egress.addresses import Kind, kind_of
from callwarden_policy.egress.grant import Grant
from callwarden_policy.egress.hosts import Destination, Url, canonical
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import Denied, Failed, Fault
from callwarden_sandbox.egress.credentials import Credential, Mask
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.egress.routes import CompanyProxy, Router
from callwarden_sandbox.limits import DEFAULT_LIMITS

KINDS = {
    Kind.PUBLIC: "8.8.8.8 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 169.255.0.0 "
    "223.255.255.255 2606:4700::1 64:ff9b::808:808 2002:808:808:: ::ffff:8.8.8.8",
    Kind.PRIVATE: "10.1.2.3 172.16.0.0 172.31.255.255 192.168.0.1 100.64.1.1 198.18.0.1 203.0.113.9 fd00::5 "
    "::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203:: 2001:db8::1",
    Kind.LOOPBACK: "127.0.0.1 127.255.0.1 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
    Kind.FORBIDDEN: "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fd00:ec2::254 100.100.100.200 "
    "168.63.129.16 192.0.0.192 0.0.0.0 0.1.2.3 :: ::10.1.2.3 224.0.0.1 255.255.255.255 fe80::1%eth0 fec0::1 ff02::1 "
    "2001:0:4136:e378::1 64:ff9b:1::a01:203",
}
PUBLIC = "93.184.216.34"


@pytest.mark.parametrize("kind", KINDS)
def test_address_kinds(kind):
    assert {each: kind_of(each) for each in KINDS[kind].split()} == dict.fromkeys(KINDS[kind].split(), kind)


@given(st.integers(0, 2**32 - 1))
def test_wrapping_an_address_in_ipv6_does_not_change_its_kind(number):
    wrapped = (0xFFFF << 32 | number, 0x64FF9B << 96 | number, 0x2002 << 112 | number << 80)
    assert {kind_of(str(IPv6Address(each))) for each in wrapped} == {kind_of(str(IPv4Address(number)))}


@pytest.mark.parametrize(
    ("rule", "authority", "matches"),
    [
        ("*.shop.test:443", "EU.Shop.Test.", True),
        ("*.shop.test:443", "a.b.shop.test", True),
        ("*.shop.test:443", "myshop.test", False),
        ("*.shop.test:443", "shop.test", False),
        ("*.shop.test:443", "eu.shop.test:8443", False),
        ("*.shop.test:443", "eu.shop.test.evil.test", False),
        ("Bücher.test", "xn--bcher-kva.test", True),
        ("faß.test", "fass.test", False),
        ("shop.test", "ｓｈｏｐ。test", True),
        ("http://shop.test", "shop.test:80", True),
        ("http://shop.test", "shop.test", False),
        ("[::1]:80", "[0:0::1]:80", True),
        ("10.0.0.1", "[::ffff:10.0.0.1]", True),
        ("*", "anything.test", True),
        ("*", "anything.test:22", False),
    ],
)
def test_hosts_match_by_whole_label_and_port(rule, authority, matches):
    assert Rule.model_validate(rule).reaches(Destination.of(authority, 443)) == matches


@pytest.mark.parametrize(
    "host",
    [
        *(
            "other.test%3F.shop.test",
            "a.test\\.shop.test",
            "a.test#.shop.test",
            "a.test\0.shop.test",
            "a b.test",
        ),
        *("a.test／.shop.test", "a..test", ".", "", "a.test\n", "x" * 64 + ".test", "[fe80::1%eth0]", "::1"),
        *("127.1", "2130706433", "0x7f000001", "0177.0.0.1", "1.2.3.4.5", "１２７.1"),
    ],
)
def test_what_is_not_plainly_a_host_is_refused(host):
    with pytest.raises(ValueError, match="not a host"):
        canonical(host)


@given(st.text() | st.text("ab.:[]%@/\\-_01xX。ß", max_size=12))
def test_any_text_is_refused_or_has_one_spelling(text):
    try:
        url = Url.of(f"https://{text}")
    except ValueError:
        return
    assert Url.of(f"https://{url.authority}{url.target}") == url


@pytest.mark.parametrize(
    "rule",
    [
        *(
            "a.*.test",
            "*shop.test",
            "a.test:0",
            "a.test:99999",
            "a.test:http",
            "ftp://a.test",
            "u:p@a.test",
            "*.0.0.1",
        ),
        *("a.test/x?y", {"host": "*", "private": True}, {"host": "a.test", "methods": []}),
        *(
            {"host": "a.test:1", "port": 2},
            {"host": "a.test/x", "paths": ["/y"]},
            {"host": "a.test", "path": "/x"},
        ),
    ],
    ids=str,
)
def test_a_rule_that_could_be_misread_is_refused(rule):
    with pytest.raises(ValueError):
        Rule.model_validate(rule)


@pytest.mark.parametrize(
    ("path", "fits"),
    [
        *(
            (path, True)
            for path in (
                "/v1/a",
                "/v1/a/b",
                "/v1/a%2Fb",
                "/%76%31/a",
                "/v1/a..b",
                "/v1/...",
                "/[x]",
                "/v1/50%",
            )
        ),
        *(
            (path, False)
            for path in ("/v1", "/v10/a", "/V1/a", "//v1/a", "/v1%2Fa", "/x", "/v1/../a", "/v1/..")
        ),
        *(
            (f"/v1/{climb}admin", False)
            for climb in ("%2e%2e/", "..%2f", "%252e%252e%252f", "..;/", "..\\", "..%5c")
        ),
    ],
)
def test_paths(path, fits):
    assert Rule(host="a.test", paths=("/v1/*", "/[x]")).permits("GET", path) == fits


class Recorder:
    """Stands in for the resolver and the dialler."""

    def __init__(self, *answers):
        self.answers, self.asked, self.dialled = list(answers), [], []

    async def resolve(self, host):
        self.asked.append(host)
        return self.answers.pop(0)

    async def send(self, tenant, route, method, url, headers, *_):
        self.dialled.append((list(route.addresses), route.proxy and route.proxy.url, headers["Host"]))
        raise Failed(Fault("recorded", "Recorded."))

    def get(self, rule, url, proxy=None, closed=(), credentials=()):
        router = Router({}, proxy, self.resolve)
        router.closed |= set(closed)
        passage = Passage(
            router, self, "acme", Grant([Rule.model_validate(rule)]), DEFAULT_LIMITS, credentials
        )
        with pytest.raises((Failed, Denied)) as raised:
            asyncio.run(passage.fetch("GET", url, (), b""))
        return str(raised.value)


def test_a_name_is_resolved_once_and_the_checked_address_is_dialled():
    recorder = Recorder([PUBLIC], ["10.0.0.1"])
    recorder.get("api.test", "https://API.test./")
    assert (recorder.asked, recorder.dialled) == (["api.test"], [([PUBLIC], None, "api.test")])


@pytest.mark.parametrize(
    ("rule", "addresses", "word"),
    [
        ("api.test", ["10.0.0.1"], "private"),
        ("api.test", [PUBLIC, "127.0.0.1"], "private"),
        ("*", [PUBLIC, "64:ff9b::a01:203"], "private"),
        ({"host": "api.test", "private": True}, ["10.0.0.1", "169.254.169.254"], "metadata"),
    ],
)
def test_one_bad_address_refuses_the_name(rule, addresses, word):
    recorder = Recorder(addresses)
    assert word in recorder.get(rule, "https://api.test/")
    assert recorder.dialled == []


def test_a_wildcard_opens_no_private_address_and_nothing_opens_the_metadata_one():
    recorder = Recorder()
    assert "private" in recorder.get("*", "https://10.0.0.1/")
    assert "metadata" in recorder.get("169.254.169.254:80", "http://169.254.169.254/")
    assert "to its egress" in recorder.get("api.test", "https://leak.evil.test/")
    assert (recorder.asked, recorder.dialled) == ([], [])


def test_opa_is_closed_under_any_name():
    recorder, rule = Recorder(["10.0.0.7"], ["10.0.0.7"]), {"host": "alias.test:8181", "private": True}
    assert "OPA" in recorder.get(rule, "http://alias.test:8181/", closed=[Destination("opa.test", 8181)])
    assert "OPA" in recorder.get(
        "127.0.0.2:8181", "http://127.0.0.2:8181/", closed=[Destination("::1", 8181)]
    )
    assert recorder.dialled == []


def test_a_company_proxy_is_given_the_checked_address_unless_it_resolves():
    recorder, url = Recorder([PUBLIC], ["10.0.0.1"], [PUBLIC]), "http://proxy.test:3128"
    recorder.get("api.test", "https://api.test/", CompanyProxy(url))
    recorder.get("api.test", "https://api.test/", CompanyProxy(url, resolves=True))
    recorder.get({"host": "api.test", "private": True}, "https://api.test/", CompanyProxy(url, resolves=True))
    recorder.get("api.test", "https://api.test/", CompanyProxy(url, bypass=[Rule(host="*.test")]))
    assert "private" in recorder.get("*", "https://10.0.0.1/", CompanyProxy(url, resolves=True))
    assert [each[:2] for each in recorder.dialled] == [
        ([PUBLIC], url),
        (["api.test"], url),
        (["10.0.0.1"], None),
        ([PUBLIC], None),
    ]


@pytest.mark.parametrize(("host", "sent"), [("api.test:443", False), ("http://api.test:443", True)])
def test_a_secret_leaves_without_tls_only_where_its_host_says_so(host, sent):
    recorder, credential = Recorder([PUBLIC]), Credential("key", [Rule(host=host)], "0123456789")
    recorder.get("api.test", "http://api.test:443/", credentials=[credential])
    assert bool(recorder.dialled) == sent


@given(st.binary(max_size=20), st.binary(max_size=20), st.booleans(), st.integers(1, 30))
def test_a_secret_is_masked_however_it_is_cut_or_aligned(before, after, in_base64, size):
    secret, mask = b"s3cr3t/s3cr3t+key", Mask(["s3cr3t/s3cr3t+key"])
    whole = (base64.b64encode if in_base64 else bytes)(before + secret + after)

    async def masked():
        async def chunks():
            for start in range(0, len(whole), size):
                yield whole[start : start + size]

        return b"".join([each async for each in mask.stream(chunks())])

    assert asyncio.run(masked()) == mask.data(whole)
    assert len(mask.data(whole)) == len(whole)
    assert b"*" * len(secret) in mask.data(whole)
    assert mask.data(before) == before


def test_a_tool_keeps_the_version_that_its_pending_approvals_know():
    declared = YamlDeclaration(
        name="a", risk="high", egress=["Pay.test"], limits={"rows": 5}, sql={"source": "s", "query": "q"}
    )
    assert Definition("", declared, SqlAction("query")).version == "8ab95201abf7a4b2"


def test_requests_at_once_share_one_lookup():
    asked = []

    async def slowly(host):
        asked.append(host)
        await asyncio.sleep(0.01)
        return ["10.0.0.7"]

    async def many():
        router, destination = Router({}, None, slowly), Destination("slow.test", 443)
        first, *others = [asyncio.create_task(router.route(destination, private=True)) for _ in range(20)]
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.gather(*others)

    assert [route.addresses for route in asyncio.run(many())] == [["10.0.0.7"]] * 19
    assert asked == ["slow.test"]
