"""One revision of the policy: the default rules and a workspace's, copied at one moment."""

import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from callwarden_policy.errors import SetupError

DEFAULTS = "callwarden-defaults/"
"""Where the default rules lie in a bundle. A workspace's files keep their paths from rego/."""
DATA_FILES = ("data.json", "data.yaml", "data.yml")
SIGNATURES = ".signatures.json"
_STAMP_FOLDER = "callwarden_bundle/"
_STAMP = f"{_STAMP_FOLDER}data.json"
_MAX_ARCHIVE_BYTES = 256 << 20
_DEFAULT_RULES = Path(__file__).parent / "rego"


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]

    @classmethod
    def read(cls, workspace_rules: Path) -> Self:
        return cls.of(_read(workspace_rules))

    @classmethod
    def of_draft(cls, folder: Path) -> Self:
        """A workspace may do without rego/, but a draft's folder that is missing is a mistake."""
        if not folder.is_dir():
            raise SetupError(f"{folder} is not a folder of rules")
        return cls.read(folder)

    @classmethod
    def of(cls, workspace_files: Mapping[str, bytes]) -> Self:
        for name in workspace_files:
            if name.startswith((DEFAULTS, _STAMP_FOLDER)):
                raise SetupError(f"rego/{name}: that folder's name is taken by Callwarden's own files")
        defaults = {
            DEFAULTS + name: text for name, text in _read(_DEFAULT_RULES).items() if not is_test(name)
        }
        return cls({**defaults, **workspace_files})

    @classmethod
    def from_archive(cls, archive: Path) -> tuple[Self, bytes | None]:
        """The reverse of `archive`: the bundle, and its signature, which is yet to be verified."""
        members: dict[str, bytes] = {}
        room = _MAX_ARCHIVE_BYTES
        try:
            with tarfile.open(archive, "r:gz") as opened:
                for member in opened:
                    if (room := room - member.size - tarfile.BLOCKSIZE) < 0:
                        raise SetupError(f"{archive} unpacks to more than {_MAX_ARCHIVE_BYTES >> 20} MB")
                    if member.isfile() and (content := opened.extractfile(member)):
                        members[member.name.removeprefix("./").lstrip("/")] = content.read()
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SetupError(f"{archive} is not a whole .tar.gz file: {error}") from None
        signature = members.pop(SIGNATURES, None)
        bundle = cls(
            {name: each for name, each in members.items() if is_policy_file(name) and name != _STAMP}
        )
        if bundle._contents() != members:
            raise SetupError(f"{archive} was changed, or was not written by `callwarden policy bundle`")
        return bundle, signature

    @cached_property
    def revision(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(b"%s\0%d\0%s" % (name.encode(), len(content), content))
        return digest.hexdigest()[:16]

    @property
    def workspace_files(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if not name.startswith(DEFAULTS)}

    @property
    def workspace_modules(self) -> list[str]:
        return [name for name in self.workspace_files if name.endswith(".rego")]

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

    def archive(self, target: Path, signature: bytes | None = None) -> None:
        """Whoever reads `target` meanwhile finds the earlier file or the whole new one."""
        members = ({SIGNATURES: signature} if signature else {}) | self._contents()
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
            with open(unfinished := Path(scratch, target.name), "wb") as file:
                with tarfile.open(fileobj=file, mode="w:gz") as archive:
                    for name, content in members.items():
                        member = tarfile.TarInfo(name)
                        member.size = len(content)
                        archive.addfile(member, io.BytesIO(content))
                file.flush()
                os.fsync(file)
            unfinished.replace(target)

    def _contents(self) -> dict[str, bytes]:
        stamp = json.dumps({"revision": self.revision}).encode()
        return self.files | {".manifest": stamp, _STAMP: stamp}


def shown_path(name: str) -> str:
    """A file of a bundle, as its author knows it. A trace may put the bundle's own folder first."""
    name = name.lstrip("./").removeprefix("rego/")
    return name if name.startswith(DEFAULTS) else f"rego/{name}"


def place_of(location: Mapping[str, Any]) -> str:
    return f"{shown_path(location['file'])}:{location['row']}"


def is_policy_file(name: str) -> bool:
    """Whether a bundle takes the file at this path. None that it takes is hidden or leads outside."""
    steps = name.split("/")
    is_plain = all(step and not step.startswith(".") and "\0" not in step for step in steps)
    return is_plain and (name.endswith(".rego") or steps[-1] in DATA_FILES)


def is_test(name: str) -> bool:
    return name.endswith("_test.rego")


def _read(folder: Path) -> dict[str, bytes]:
    files = {}
    for parent, folders, names in folder.walk(follow_symlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if is_policy_file(name):
                path = parent / name
                try:
                    text = path.read_text(encoding="utf-8-sig")
                except UnicodeError:
                    raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
                files[path.relative_to(folder).as_posix()] = text.encode()
    return files
