import json

TOOLS = """
    tools:
      - {name: plain, risk: read, command: [cat], parameters: &p {type: object, properties: {pin: {type: integer}}}}
      - {name: secret, risk: read, command: [cat], parameters: *p, sensitive: [pin]}
"""


def test_the_audit_keeps_repaired_text_unless_it_may_hold_a_secret(start):
    service, text = start({"tools/pins.yaml": TOOLS}), "{'pin': '918273645546',}"
    client = service.client()
    plain, secret = (client.check(name, text) for name in ("plain", "secret"))
    assert [each.code for each in secret.repairs] == ["repaired_json", "decoded_string"]
    assert service.audit(call_id=plain.call_id)[0]["details"]["sent_text"] == text
    assert "918273645546" not in json.dumps(service.audit(call_id=secret.call_id)) + repr(secret.repairs)
