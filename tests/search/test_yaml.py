"""The quick YAML reader gives what the full one gives, or steps aside."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError


class FullReader(YamlFile):
    def _read_quickly(self, content):
        return False


def locations(value, location=()):
    yield location
    if len(location) < 6 and isinstance(value, dict | list):
        for step in (
            filter(lambda key: isinstance(key, str), value) if isinstance(value, dict) else range(len(value))
        ):
            yield from locations(value[step], (*location, step))


def outcome(reader, content, lines=True):
    try:
        file = reader("f", content)
    except SetupError as error:
        return str(error)
    return repr(file._data), lines and [file.place(each) for each in locations(file._data)]


@pytest.mark.parametrize(
    "text",
    [
        "a: [no, on, y, 010, 0o17, 0x1f, 1_000, 1e3, 1:30, .inf, ~, null, '', 2025-01-01, True, '1']",
        "a:\n  - b: 1\n    c:\n  -\n    d: >\n      folded\n      text\n",
        "\ufeffa: 1\r\nb:\r\n  - 中文 😀\r\n  - |\r\n    x\r\n    y\r\n",
        "---\na: {url: http://x/y, at: 1:2}\n...\n",
        "a: &x [1]\nb: *x",
        "a: &x {p: 1, q: 2}\nb: &y {p: 3, r: 4}\nc: {q: 0, <<: [*x, *y]}\nd: {<<: *y, '<<x': 1}",
    ],
)
def test_everyday_files_are_read_quickly(text):
    assert YamlFile("f", text.encode())._lines
    assert outcome(YamlFile, text.encode(), "*" not in text) == outcome(
        FullReader, text.encode(), "*" not in text
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing",
        "---\n",
        "a: 1\na: 2",
        "a: 1\n---\nb: 2",
        "a: *nowhere",
        "a: !!str 1",
        "a: !!python/name:os.getcwd",
        "a: =",
        "a: {<<: 1}",
        "%YAML 1.1\n---\na: no",
        "a:\n\t- 1",
        "a: [",
        "a: \x00",
        "[1, 2]: 3",
        "a: &x:y 1",
        "a: [?b]",
        pytest.param("[" * 5000, id="deep"),
    ],
)
def test_rare_and_faulty_files_end_as_with_the_full_reader(text):
    assert outcome(YamlFile, text.encode()) == outcome(FullReader, text.encode())


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
VALUES = st.recursive(
    SCALARS, lambda each: st.lists(each) | st.dictionaries(st.text(max_size=4), each), max_leaves=8
)


@settings(max_examples=150)
@given(st.dictionaries(st.text(max_size=4), VALUES, max_size=3), st.booleans())
def test_written_values_read_alike(value, flow):
    writer, written = YAML(typ="safe", pure=True), io.BytesIO()
    writer.default_flow_style = flow
    writer.dump(value, written)
    assert outcome(YamlFile, written.getvalue()) == outcome(FullReader, written.getvalue())
