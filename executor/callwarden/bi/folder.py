"""models/ as it was at one moment. A broken file keeps the models that it last gave."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from callwarden.registry.folder import files_under
from callwarden.registry.tool import Tool
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError

if TYPE_CHECKING:
    from callwarden_analytics.semantic.model import Model

MAX_BYTES = 4 << 20
_SUFFIXES = (".yaml", ".yml", ".json")


class _File(NamedTuple):
    content: bytes
    models: "list[Model]"


@dataclass(frozen=True)
class ModelFolder:
    settings: Settings | None = None
    files: dict[str, _File] = field(default_factory=dict)
    tools: list[Tool] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_models(root: Path, settings: Settings, earlier: ModelFolder) -> ModelFolder:
    paths = [path for path in files_under(root / "models") if path.suffix.lower() in _SUFFIXES]
    if not paths:
        return ModelFolder()
    from callwarden.bi.building import models_in  # Only workspaces with models pay for the imports.
    from callwarden.bi.tools import tools_on

    same_settings = earlier.settings == settings
    files, problems = {}, []
    for path in paths:
        name = path.relative_to(root).as_posix()
        last = earlier.files.get(name)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise SetupError(f"{name}:1: a model file may have {MAX_BYTES >> 20} MB")
            content = path.read_bytes()
            unchanged = last and same_settings and last.content == content
            files[name] = last if last and unchanged else _File(content, models_in(name, content, settings))
        except (SetupError, OSError) as error:
            problems.append(str(error))
            if last and all(model.source in settings.sources for model in last.models):
                files[name] = last._replace(content=b"\0")  # So that it is read again, and its problem stays.

    # A file that was there before keeps its names, so that a new one cannot take over its calls.
    models: dict[str, tuple[str, Model]] = {}
    files = dict(sorted(files.items(), key=lambda pair: [*earlier.files, pair[0]].index(pair[0])))
    for name, file in files.items():
        for model in file.models:
            if (first := models.setdefault(model.name.casefold(), (name, model)))[1] is not model:
                problems.append(f"{name}:1: the name {model.name!r} is taken by a model in {first[0]}")
    if same_settings and files == earlier.files:
        return ModelFolder(settings, files, earlier.tools, problems)
    tools = tools_on([model for _, (_, model) in sorted(models.items())], settings) if models else []
    return ModelFolder(settings, files, tools, problems)
