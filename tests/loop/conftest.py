import itertools

import pytest
from click.testing import CliRunner

from callwarden.cli.asking import COMMANDS
from callwarden.workspace.example import write_example
from tests.support.models import scripted
from tests.support.service import serving

FILES = {
    "rego/loop.rego": """
        package callwarden.rules

        budgets contains {"run": {"tokens": 200}} if input.caller.subject == "thrifty"

        require_approval contains "Large searches need a person." if input.arguments.below == 77
    """,
    "tools/dotted.yaml": """
        tools:
          - name: text.echo
            description: Echo the arguments.
            risk: read
            parameters: {type: object, properties: {loud: {type: boolean, default: false}, n: {}}}
            command: [cat]
    """,
}
_subjects = (f"bot{n}" for n in itertools.count())


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("loop")
    write_example(root)
    with serving(root, FILES) as running:
        yield running


@pytest.fixture
def model():
    with scripted() as running:
        yield running


@pytest.fixture
def command(service, model):
    """Runs `ask` or `eval` in this process, as a new caller."""

    def run(name, *words, subject=None, env=None, **options):
        variables = {
            "CALLWARDEN_ADDRESS": service.grpc,
            "CALLWARDEN_API_KEY": service.key(subject=subject or next(_subjects)),
            "CALLWARDEN_MODEL_URL": f"{model.url}/v1",
            "CALLWARDEN_MODEL": "scripted",
            "CALLWARDEN_MODEL_KEY": None,
        }
        [found] = (each for each in COMMANDS if each.name == name)
        return CliRunner().invoke(
            found, list(map(str, words)), env=variables | (env or {}), catch_exceptions=False, **options
        )

    return run
