"""The example workspace that the distribution carries."""

import shutil
from pathlib import Path

from callwarden_policy.errors import SetupError

_EXAMPLE = Path(__file__).parent / "example_files"


def write_example(directory: Path) -> None:
    if taken := [path.name for path in sorted(_EXAMPLE.iterdir()) if (directory / path.name).exists()]:
        raise SetupError(f"{directory} already has {', '.join(taken)}. Name a new folder.")
    ignored = shutil.ignore_patterns("__pycache__", ".callwarden")
    shutil.copytree(_EXAMPLE, directory, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for data in (directory / "data").rglob("*.csv"):
        data.chmod(0o644)  # Started by root, the jail reads them as another user.
