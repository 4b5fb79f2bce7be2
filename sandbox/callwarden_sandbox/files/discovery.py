"""Finds a source's data files without opening them."""

from pathlib import Path

TEXT_SUFFIXES = frozenset({".csv", ".tsv"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls"})
PARQUET_SUFFIX = ".parquet"
SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES | {PARQUET_SUFFIX}

# Hidden files, Office's lock files, and what macOS archives and Spark jobs leave behind.
_PASSED_OVER = (".", "~$", "__MACOSX", "_temporary")


def find_files(path: Path) -> list[Path]:
    """The data files of a file or folder source, sorted. Links to folders are not followed."""
    if not path.is_dir():
        return [path] if _is_data(path) else []
    found: list[Path] = []
    for folder, folders, names in path.walk(on_error=_raise):
        folders[:] = [name for name in folders if not name.startswith(_PASSED_OVER)]
        found += (folder / name for name in names if not name.startswith(_PASSED_OVER))
    return sorted(filter(_is_data, found))


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def _raise(error: OSError) -> None:
    """A folder that cannot be listed must not look like an empty one."""
    raise error
