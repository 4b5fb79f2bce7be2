"""`callwarden import openapi`, and its tools in a real service."""

import json

import pytest
from click.testing import CliRunner

from callwarden.cli import main
from tests.support.service import cli, serving, write
from tests.support.sites import site

PETS = """\
openapi: 3.0.3
info: {title: Pets, version: 1.0}
servers: [{url: "https://pets.test/v1"}]
security: [{key: []}]
paths:
  /pets:
    get:
      operationId: listPets
      tags: [pets]
      summary: List the café's pets
      parameters:
        - {name: born, in: query, schema: {type: string, format: date, example: 2020-01-01}}
        - {name: compare, in: query, schema: {type: string, enum: [=, no, 1]}}
      responses: {200: {description: Fine}}
    post:
      operationId: addPet
      tags: [pets]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}
  /pets/{id}:
    delete: {operationId: removePet, tags: [../admin]}
    options: {}
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  schemas:
    Pet:
      required: [id, name]
      properties: {id: {type: integer, readOnly: true}, name: {type: string}}
"""


@pytest.fixture
def run(tmp_path):
    write(tmp_path, {})

    def run(*words, content=PETS, name="pets.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        words = ["import", "openapi", str(tmp_path / name), "-w", str(tmp_path), *words]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


def test_from_a_document_to_calls(tmp_path):
    write(tmp_path, {"pets.yaml": PETS})
    with site() as api:
        done = cli(
            "import", "openapi", "pets.yaml", "--base-url", f"{api.url}/", "--risk", "post=low", cwd=tmp_path
        )
        assert done.stderr == "Skipped OPTIONS /pets/{id}: OPTIONS is of no use to a model.\n"
        assert "Wrote 3 tools to tools/pets.yaml (1 read, 1 low, 1 critical), and skipped 1." in done.stdout
        lines = done.stdout[done.stdout.index("secrets:\n") :].replace("YOUR_TENANT", "acme")
        with serving(tmp_path, {"callwarden.yaml": lines}, {"PETS_KEY": "key-of-the-pets"}) as service:
            assert service.health()["problems"] == []
            client = service.client()
            assert client.call("list_pets", {"born": "2024-02-29", "compare": "="}).status == "ok"
            assert client.call("add_pet", {"name": "Rex"}).status == "ok"
            assert client.call("add_pet", {"name": "Rex", "id": 1}).status == "invalid"
            assert client.call("remove_pet", {"id": "1"}).status == "pending_approval"
    assert [(each.method, each.target, each.body, each.headers["x-key"]) for each in api.asked] == [
        ("GET", "/pets?born=2024-02-29&compare=%3D", b"", "key-of-the-pets"),
        ("POST", "/pets", b'{"name":"Rex"}', "key-of-the-pets"),
    ]


def test_a_reviewed_file_is_replaced_only_when_told(run, tmp_path):
    assert run("--split").exit_code == run("--split").exit_code == 0
    first, second = sorted((tmp_path / "tools").iterdir())
    assert (first.name, second.name) == ("pets_admin.yaml", "pets_pets.yaml")
    written = second.read_text()
    second.write_text(reviewed := written.replace("risk: read", "risk: high"))
    first.unlink()
    refused = run("--split")
    assert (refused.exit_code, second.read_text(), first.exists()) == (1, reviewed, False)
    assert "tools/pets_pets.yaml" in refused.stderr
    assert (run("--split", "--force").exit_code, second.read_text()) == (0, written)


def test_names_that_are_taken_are_refused(run, tmp_path):
    run()
    assert "tools/pets.yaml already has add_pet" in run("-o", "more").stderr
    assert run("--prefix", "zoo").exit_code == 0
    assert "name: zoo_add_pet" in (tmp_path / "tools/zoo.yaml").read_text()


def test_a_dry_run_lists_and_writes_nothing(run, tmp_path):
    assert "remove_pet  critical  ../admin  DELETE /pets/{id}" in run("--dry-run").stdout
    assert not (tmp_path / "tools").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(run, tmp_path, encoding):
    assert run().exit_code == 0
    assert run(content=PETS.replace("\n", "\r\n").encode(encoding)).exit_code == 0  # So it changed nothing.
    as_json = json.dumps({"openapi": "3.1.0", "paths": {"/é": {"get": {}}}}, ensure_ascii=False)
    assert run("--base-url", "https://a.test", content=as_json.encode(encoding), name="a.json").exit_code == 0
    assert "https://a.test/%C3%A9" in (tmp_path / "tools/api.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "given", "message"),
    [
        ([], {"content": 'swagger: "2.0"'}, "Swagger 2 document. Convert it"),
        ([], {"content": "openapi: 4.0.0"}, "is OpenAPI '4.0.0'"),
        ([], {"content": ""}, "has no `openapi` version"),
        ([], {"content": "openapi: 3.1.0"}, "no operation to import"),
        ([], {"content": "a: 1\nb: [\n"}, "pets.yaml:3: "),
        ([], {"content": '{\n"a": 1,\n}', "name": "a.json"}, "this is not JSON"),
        ([], {"content": b"\x89PNG\x00\xff"}, "not readable"),
        (["--private"], {}, "needs --base-url"),
        (["--base-url", "pets.test"], {}, "https://HOST"),
        (["--secret", "absent"], {}, "has no secret 'absent'"),
        (["--scheme", "absent"], {}, "are ['key']"),
        (["--risk", "delete=read"], {}, "POST=low"),
        (["-o", "../callwarden"], {}, "without a folder"),
    ],
)
def test_mistakes_are_told_and_write_nothing(run, tmp_path, words, given, message):
    done = run(*words, **given)
    assert done.exit_code != 0
    assert message in done.stderr
    assert not (tmp_path / "tools").exists()
