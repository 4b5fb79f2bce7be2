"""Checkpoints and exports, and what verification finds in them."""

import contextlib
import csv
import io
import json
import re
import shutil
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.audit import checkpoints
from callwarden.audit.offline import verify_export
from callwarden.audit.record import digest
from callwarden.audit.verify import verify
from callwarden.store.database import reading
from callwarden_policy.errors import SetupError
from tests.audit.support import append, audit, call, change, listed, said


@pytest.fixture
def root(tmp_path):
    calls = [call(tenant, n, "ana" if n == 4 else "bo") for n in range(1, 7) for tenant in ("acme", "globex")]
    return append(append(tmp_path / "workspace", calls), [call("acme", 7, "bo")], "cli")


def saved(path, *words):
    path.write_text(said(*words))
    return path


@pytest.fixture
def key(root, tmp_path):
    return saved(tmp_path / "key.pem", "public-key", "-w", root)


def exported(root):
    return said("export", "-w", root, "--tenant", "acme").splitlines()


def offline(lines, key, *options):
    (path := key.with_name("export.jsonl")).write_text("\n".join(lines) + "\n")
    done = audit("verify", path, "--public-key", key, *options)
    return done.exit_code, done.output


def test_one_tenants_export_verifies_with_only_a_public_key(root, key, tmp_path):
    checkpoint = saved(tmp_path / "checkpoint.json", "checkpoint", "-w", root, "--tenant", "acme")
    lines = exported(root)
    shutil.rmtree(root)
    assert "globex" not in "".join(lines) + checkpoint.read_text()
    code, printed = offline(lines, key)
    assert (code, "OK: 7 records in 2 chains" in printed, "Not checked" in printed) == (0, True, True)
    code, printed = offline(lines, key, "--checkpoint", checkpoint)
    assert (code, "Not checked" in printed) == (0, False)
    resaved = [json.dumps(json.loads(line), sort_keys=True) + "\r" for line in lines]
    assert offline(["\ufeff" + resaved[0], *resaved[1:], ""], key)[0] == 0


def _edited(lines, index, edit):
    record = json.loads(lines[index])
    edit(record)
    return [*lines[:index], json.dumps(record), *lines[index + 1 :]]


def _rehashed(record):
    record["status"], proof = "denied", record["proof"]
    proof["envelope"] = proof["envelope"].replace('"ok"', '"denied"')
    record["hash"] = digest(proof["envelope"])


def _stripped(**marks):
    def strip(record):
        del record["details"]["arguments"]
        record["proof"] |= {"details": record["proof"]["details"].split("\n")[0]}
        record |= marks
        record["proof"] |= {"withheld": marks["withheld"]} if "withheld" in marks else {}

    return strip


def _renumbered(lines):
    records = [json.loads(line) for line in lines]
    for number, record in enumerate(records[1:-1], 2):
        record["proof"]["line"] = number
    return list(map(json.dumps, records))


TAMPERINGS = {
    "a shown value": (
        lambda x: _edited(x, 3, lambda r: r["details"].update(arguments={"n": 9})),
        "line 4: .* record 3",
    ),
    "a value's type": (
        lambda x: _edited(x, 1, lambda r: r["details"].update(arguments={"n": True})),
        "record 1",
    ),
    "a value and its proof": (lambda x: [each.replace(":3}", ":9}") for each in x], "record 3: its details"),
    "a fact and its proof": (
        lambda x: [each.replace("c3", "c9") if n == 3 else each for n, each in enumerate(x)],
        "record 3: the envelope",
    ),
    "a record and its hash": (lambda x: _edited(x, 3, _rehashed), "record 4: it does not follow"),
    "the last record and its hash": (lambda x: _edited(x, 6, _rehashed), "record 6: it differs"),
    "a detail said to be erased": (
        lambda x: _edited(x, 3, _stripped(erased=["arguments"])),
        "record 3: .* no erasure",
    ),
    "a detail said to be withheld": (
        lambda x: _edited(x, 3, _stripped(withheld=["arguments"])),
        "record 3: .* not sign",
    ),
    "removed": (lambda x: x[:3] + x[4:], "line 4: .* records 3 to 3 are missing"),
    "repeated": (lambda x: x[:4] + x[3:], "line 5: .* record 3: .* moved or repeated"),
    "swapped": (lambda x: [*x[:2], x[3], x[2], *x[4:]], "line 4: .* record 2: .* moved"),
    "swapped across chains": (lambda x: [*x[:6], x[7], x[6], x[8]], "line 7: .* moved"),
    "swapped and renumbered": (lambda x: _renumbered([*x[:6], x[7], x[6], x[8]]), "not in the order"),
    "cut off": (lambda x: x[:5], "record 6: .* cut off after record 4"),
    "cut, but for the end": (lambda x: x[:5] + x[-1:], "cut off after record 4"),
    "cut within a line": (lambda x: [*x[:5], x[5][:80]], "line 6: it cannot be read"),
    "without its end": (lambda x: x[:-1], "line 8: .* cut off"),
    "without its start": (lambda x: x[1:], "Line 1 is not the signed start"),
    "with another start": (
        lambda x: _edited(x, 0, lambda r: r["checkpoint"].update(heads=[])),
        "Line 1 was changed",
    ),
    "with the start for an end": (
        lambda x: [*x[:-1], x[0].replace("export_start", "export_end")],
        "last line",
    ),
    "added to": (lambda x: [*x, x[3]], "line 10: .* added"),
    "empty": (lambda x: [], "Line 1"),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_a_change_to_an_export_is_located(root, key, name):
    tamper, expected = TAMPERINGS[name]
    code, printed = offline(tamper(exported(root)), key)
    assert code == 1
    assert re.search(expected, printed), printed


def test_any_changed_byte_of_an_export_is_found(root, key):
    text, public = ("\n".join(exported(root)) + "\n").encode(), checkpoints.read_public_key(key)

    @settings(max_examples=150)
    @given(st.integers(0, len(text) - 2), st.sampled_from(b'0aZ"{\xff'))
    def check(position, byte):
        changed = text[:position] + bytes([byte]) + text[position + 1 :]
        with contextlib.suppress(SetupError):
            assert changed == text or verify_export(io.BytesIO(changed), public).faults

    check()


def test_a_cut_before_the_export_shows_against_an_outside_checkpoint(root, key, tmp_path):
    checkpoint = saved(tmp_path / "checkpoint.json", "checkpoint", "-w", root)
    change(root, "DELETE FROM audit WHERE seq > 4")
    assert offline(exported(root), key)[0] == 0
    code, printed = offline(exported(root), key, "--checkpoint", checkpoint)
    assert (code, "cut off after record 4" in printed, "globex" in printed) == (1, True, False)


def test_a_checkpoint_that_says_nothing_of_the_export_does_not_pass_for_a_check(root, key, tmp_path):
    other = saved(tmp_path / "other.json", "checkpoint", "-w", root, "--tenant", "globex")
    lines = exported(root)
    append(root, [call("acme", 8)])
    for checkpoint in (other, saved(tmp_path / "later.json", "checkpoint", "-w", root)):
        code, printed = offline(lines, key, "--checkpoint", checkpoint)
        assert (code, "Not checked" in printed, "broken" in printed) == (1, True, False)


def test_a_checkpoint_cannot_be_changed_or_lose_its_signature(root, key, tmp_path):
    path, signed = tmp_path / "checkpoint.json", json.loads(said("checkpoint", "-w", root))
    path.write_text(json.dumps(signed | {"heads": signed["heads"][1:]}))
    assert "changed after it was signed" in audit("verify", "-w", root, "--checkpoint", path).output
    path.write_text(json.dumps({"heads": signed["heads"]}))
    assert "unsigned" in said("verify", "-w", root, "--checkpoint", path)
    assert "is not signed" in offline(exported(root), key, "--checkpoint", path)[1]
    assert offline(exported(root), key, "--checkpoint", path, "--allow-unsigned")[0] == 0
    stranger = append(tmp_path / "stranger", [call("acme", 1)])
    assert "another key" in offline(exported(stranger), key)[1]


def test_an_erased_audit_verifies_but_hides_no_earlier_removal(root, key):
    said("erase", "-w", root, "--tenant", "acme", "--end-user", "ana", "--yes")
    assert "1 records lack details" in said("verify", "-w", root)
    code, printed = offline(lines := exported(root), key)
    assert (code, "1 records lack details" in printed, '"ana"' in "".join(lines)) == (0, True, False)
    assert len(listed("-w", root, "--end-user", "ana")) == 1  # The other tenant's.

    change(root, """UPDATE audit SET details = replace(details, '"n":2', '"n":9') WHERE tenant = 'acme'""")
    change(
        root,
        "UPDATE audit SET details = '', subject = NULL, end_user = NULL WHERE tenant = 'acme' AND seq = 5",
    )
    said("erase", "-w", root, "--tenant", "acme", "--before", "0s", "--yes")
    for printed in (audit("verify", "-w", root).output, offline(exported(root), key)[1]):
        assert re.findall(r"record (\d): .* no erasure explains (.*)", printed) == [
            ("2", "arguments"),
            ("5", "caller, arguments"),
        ]


def test_a_changed_search_index_is_found_and_made_anew(root):
    assert len(listed("-w", root, "--end-user", "ana")) == 2
    change(root, "UPDATE entries SET end_user = 'nobody' WHERE end_user = 'ana'", "search.db")
    assert "search index was changed" in audit("verify", "-w", root).output
    said("reindex", "-w", root)
    assert len(listed("-w", root, "--end-user", "ana")) == 2
    assert "OK" in said("verify", "-w", root)


def test_verification_takes_no_more_memory_for_more_records(tmp_path):
    def peak(count):
        root = append(tmp_path / str(count), [call("acme", n) for n in range(count)])
        tracemalloc.start()
        with reading(root / ".callwarden") as connection:
            assert verify(connection).records == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(5000) < peak(200) + 50_000


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1"])
def test_text_in_a_csv_is_never_a_formula(tmp_path, text):
    root = append(tmp_path, [call("acme", 1, text, run_id=text, tool=text), call("acme", 2, 'José, "J"\n=1')])
    done = audit("export", "-w", root, "--tenant", "acme", "--format", "csv")
    first, second = csv.DictReader(io.StringIO(done.stdout_bytes.decode("utf-8-sig"), newline=""))
    assert first["end_user"] == first["run_id"] == first["tool"] == f"'{text}"
    assert (second["end_user"], json.loads(second["arguments"])) == ('José, "J"\n=1', {"n": 2})


def test_ocsf_events_have_what_their_class_requires(tmp_path):
    required = {6003: {"actor", "api", "src_endpoint"}, 3002: {"user", "service"}, 3004: {"entity"}}
    kinds = [
        ("acme", "login_failed", {"status": "denied", "attempts": 3}, {}),
        ("acme", "key_created", {"key_id": "k"}, {}),
    ]
    root = append(tmp_path, [call("acme", 1, status="denied", code="policy_denied"), *kinds])
    events = list(
        map(json.loads, said("export", "-w", root, "--tenant", "acme", "--format", "ocsf").splitlines())
    )
    assert [(each["type_uid"], each["status_id"]) for each in events] == [
        (600399, 2),
        (300201, 2),
        (300401, 1),
    ]
    for event in events:
        assert event.keys() >= {
            "activity_id",
            "category_uid",
            "severity_id",
            "time",
            *required[event["class_uid"]],
        }
        assert event["metadata"].keys() >= {"version", "product", "tenant_uid"}
    assert events[0]["actor"] == {"user": {"name": "ana"}, "app_name": "bot"}
