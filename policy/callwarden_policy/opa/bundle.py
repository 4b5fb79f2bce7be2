"""One revision of the policy: the default rules and a workspace's, copied at one moment."""

import hashlib
import io
import json
import re
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

DEFAULTS = "callwarden-defaults/"
"""Where the default rules lie in a bundle. A workspace's files keep their paths from rego/."""
DATA_FILES = ("data.json", "data.yaml", "data.yml")
_DEFAULT_RULES = Path(__file__).parent / "rego"


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]

    @classmethod
    def read(cls, workspace_rules: Path) -> Self:
        defaults = {
            DEFAULTS + name: text for name, text in _read(_DEFAULT_RULES).items() if not is_test(name)
        }
        return cls(defaults | _read(workspace_rules))

    @cached_property
    def revision(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
        return digest.hexdigest()[:16]

    @property
    def workspace_modules(self) -> list[str]:
        return [name for name in self.files if name.endswith(".rego") and not name.startswith(DEFAULTS)]

    @property
    def reads_usage(self) -> bool:
        """Errs towards true: any mention of usage counts, and so does any use of the input as a whole."""
        return any(
            re.search(rb"usage|\binput\b(?!\.)", self.files[name])
            for name in self.workspace_modules
            if not is_test(name)
        )

    def write(self, folder: Path) -> None:
        for name, content in self._contents().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def archive(self, target: Path) -> None:
        with tarfile.open(target, "w:gz") as archive:
            for name, content in self._contents().items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    def _contents(self) -> dict[str, bytes]:
        stamp = json.dumps({"revision": self.revision}).encode()
        return self.files | {".manifest": stamp, "callwarden_bundle/data.json": stamp}


def shown_path(name: str) -> str:
    """A file of a bundle, as its author knows it. A trace may put the bundle's own folder first."""
    name = name.lstrip("./").removeprefix("rego/")
    return name if name.startswith(DEFAULTS) else f"rego/{name}"


def is_test(name: str) -> bool:
    return name.endswith("_test.rego")


def _read(folder: Path) -> dict[str, bytes]:
    files = {}
    for parent, folders, names in folder.walk(follow_symlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if not name.startswith(".") and (name.endswith(".rego") or name in DATA_FILES):
                path = parent / name
                files[path.relative_to(folder).as_posix()] = path.read_text(encoding="utf-8-sig").encode()
    return files
