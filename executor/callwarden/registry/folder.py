"""tools/ as it was at one moment, and the part of it that each jail may see."""

import ast
import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from callwarden_policy.errors import SetupError

MAX_BYTES = 64 << 20
MAX_FILES = 10_000
PINS = ".mcp-pins.json"
"""The ending of a file of an upstream server's reviewed tools. No jail sees it."""
type _Tree = ast.Module | SyntaxError | None


class _File(NamedTuple):
    content: bytes
    mode: int
    digest: str


def files_under(folder: Path) -> Iterator[Path]:
    """Passes over hidden files, editors' leftovers, virtual environments and links that lead in a circle."""
    for parent, folders, names in folder.walk(follow_symlinks=True):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not (parent / name / "pyvenv.cfg").exists()
            and not parent.resolve().is_relative_to((parent / name).resolve())
        )
        yield from (
            parent / name for name in sorted(names) if not name.startswith((".", "#")) and name[-1] != "~"
        )


class ToolFolder:
    """A tool file is a YAML file, or a Python file that uses `tool`. Any other but pins is shared by all."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, _File] = {}
        size = 0
        for path in filter(Path.is_file, files_under(folder)):
            status = path.stat()
            size += status.st_size
            if size > MAX_BYTES or len(self.files) >= MAX_FILES:
                raise SetupError(
                    f"tools/ holds over {MAX_BYTES >> 20} MB or {MAX_FILES} files. Put data in a source."
                )
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            content = path.read_bytes()
            file = _File(content, mode, hashlib.sha256(content).hexdigest())
            self.files[path.relative_to(folder).as_posix()] = file
        self._trees = {
            name: _parse(file.content) for name, file in self.files.items() if name.endswith(".py")
        }
        self._using_tool = {name for name, tree in self._trees.items() if any(map(_uses_tool, _nodes(tree)))}
        self.tool_files = [name for name in self.files if self._declares_tools(name)]
        self._pins = {name for name in self.files if name.endswith(PINS)}
        self._shared = self.files.keys() - self.tool_files - self._pins

    def version(self, name: str) -> str:
        """Changes with any file that this tool file's tools can use. A YAML file can name any module."""
        if name in self._trees:
            return self._digest(self._seen_with([name]))
        return self._digest({name, *self._pins}) + self._version_of_all_code

    @cached_property
    def _version_of_all_code(self) -> str:
        return self._digest(self._seen_with([*self._trees]))

    def snapshot(self, parent: Path, module: str | None) -> Path:
        names = self._seen_with([f"{module}.py"] if module else [])
        target = parent / self._digest(names)
        if not target.exists():
            draft = Path(tempfile.mkdtemp(dir=parent))
            for name in names:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(self.files[name].content)
                (draft / name).chmod(self.files[name].mode)
            for folder, _, _ in draft.walk():
                folder.chmod(0o755)
            draft.rename(target)
        return target

    def syntax_error(self, name: str) -> str:
        tree = self._trees.get(name)
        return f"tools/{name}:{tree.lineno or 1}: {tree.msg}" if isinstance(tree, SyntaxError) else ""

    def _seen_with(self, waiting: list[str]) -> set[str]:
        """The shared files, these files, and the tool files that they import. Other tool files stay unseen."""
        reached: set[str] = set()
        while waiting:
            if (name := waiting.pop()) in self.files and name not in reached:
                reached.add(name)
                waiting += (file for _, file in _imports(name, self._trees.get(name)))
        return self._shared | reached

    def _digest(self, names: set[str]) -> str:
        listing = [(name, self.files[name].mode, self.files[name].digest) for name in sorted(names)]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    def _declares_tools(self, name: str) -> bool:
        if name not in self._trees:
            return "/" not in name and name.endswith((".yaml", ".yml"))
        tree = self._trees[name]
        if isinstance(tree, SyntaxError):
            return "/" not in name
        # A helper may wrap `tool` in a decorator of its own.
        wrappers = {bound for bound, file in _imports(name, tree) if file in self._using_tool}
        return name in self._using_tool or (
            "/" not in name and not wrappers.isdisjoint(_decorator_names(tree))
        )


def _parse(content: bytes) -> ast.Module | SyntaxError:
    try:
        return ast.parse(content)
    except SyntaxError as error:
        return error
    except (RecursionError, MemoryError):
        return SyntaxError("the code is nested too deeply")


def _nodes(tree: _Tree) -> Iterator[ast.AST]:
    return ast.walk(tree) if isinstance(tree, ast.Module) else iter(())


def _uses_tool(node: ast.AST) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module == "callwarden_sandbox" and any(each.name in ("tool", "*") for each in node.names)
    if isinstance(node, ast.Call) and any(keyword.arg == "risk" for keyword in node.keywords):
        return ast.unparse(node.func).rpartition(".")[2] == "tool"
    return False


def _decorator_names(tree: _Tree) -> Iterator[str]:
    for node in _nodes(tree):
        for decorator in getattr(node, "decorator_list", ()):
            yield from (each.id for each in ast.walk(decorator) if isinstance(each, ast.Name))


def _imports(name: str, tree: _Tree) -> Iterator[tuple[str, str]]:
    """Each name that the file imports, with each file in tools/ that the import could run."""
    for node in _nodes(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package: list[str] = []
        if isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] + (node.module.split(".") if node.module else [])
        for each in node.names:
            for path in itertools.accumulate([*package, *each.name.split(".")], "{}/{}".format):
                bound = each.asname or each.name.partition(".")[0]
                yield from ((bound, f"{path}.py"), (bound, f"{path}/__init__.py"))
