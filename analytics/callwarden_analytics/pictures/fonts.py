"""Which font has a character, and how wide text is. Ours come first, so that every machine draws alike."""

import contextlib
import functools
import importlib.resources
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fontTools.ttLib import TTFont, TTLibError

_LATIN_FOLDER = Path(str(importlib.resources.files("font_source_sans_pro"))) / "files"
_CHINESE_FOLDER = Path(str(importlib.resources.files("pylopdf_fonts_zh_cn")))
FOLDERS = (_LATIN_FOLDER, _CHINESE_FOLDER)
_SYSTEM = Path("/usr/share/fonts")
_STAND_IN = "\N{WHITE SQUARE}"
# A line may break after a space, and around a Chinese character unless closing punctuation follows.
_PIECE = re.compile(
    "[\u2e80-\u9fff][\u3001\u3002\uff01\uff09\uff0c\uff1a\uff1b\uff1f\u201d]* *|[^ \u2e80-\u9fff]+ *| +"
)


@dataclass(frozen=True, eq=False)
class Font:
    family: str
    path: Path
    widths: dict[str, float]
    """In em."""


def _load(path: Path) -> Font:
    with TTFont(path, lazy=True, fontNumber=0) as font:
        font.setGlyphOrder(list(map(str, range(font["maxp"].numGlyphs))))  # Real names take long to read.
        metrics, em = font["hmtx"], font["head"].unitsPerEm  # type: ignore[attr-defined]
        has_outlines = "glyf" in font or "CFF " in font
        glyphs = (font.getBestCmap() or {}) if has_outlines and "COLR" not in font else {}
        widths = {chr(code): metrics[glyph][0] / em for code, glyph in glyphs.items()}
        return Font(font["name"].getDebugName(1) or path.stem, path, widths)


LATIN = _load(_LATIN_FOLDER / "SourceSansPro-Regular.ttf")
BOLD = _load(_LATIN_FOLDER / "SourceSansPro-Bold.ttf")
CHINESE = _load(_CHINESE_FOLDER / "NotoSansSC-Regular.otf")
OURS = (LATIN, BOLD, CHINESE)


@functools.cache
def _system() -> list[Font]:
    paths = [
        each
        for each in _SYSTEM.rglob("*.[ot]t[fc]")
        if not re.search("Bold|Italic|Oblique|Light|Thin", each.name)
    ]
    found = []
    for path in sorted(paths, key=lambda each: ("Sans" not in each.name, "Mono" in each.name, each.name))[
        :300
    ]:
        with contextlib.suppress(TTLibError, OSError, KeyError):
            found.append(_load(path))
    return found


@functools.cache
def font_of(character: str) -> Font | None:
    for font in (LATIN, CHINESE):
        if character in font.widths:
            return font
    if character == "\ufffd":  # Our own mark for a control character.
        return None
    return next((font for font in _system() if character in font.widths), None)


def runs(text: str, *, bold: bool = False) -> Iterator[tuple[Font, str]]:
    """A character that no font has becomes a box."""
    latin = BOLD if bold else LATIN
    if text.isascii():
        yield latin, text
        return
    shown = "".join(each if font_of(each) else "" if _is_invisible(each) else _STAND_IN for each in text)
    foreign = next((font for font in map(font_of, shown) if font not in OURS), None)
    if foreign and foreign.widths.keys() >= set(
        shown
    ):  # In one piece, words that run from the right keep their order.
        yield foreign, shown
        return
    for font, characters in itertools.groupby(shown, font_of):
        yield (font if font and font is not LATIN else latin), "".join(characters)


def missing(texts: Iterable[str]) -> list[str]:
    lacking = (
        each for each in set().union(*texts) if not (each == "\ufffd" or _is_invisible(each) or font_of(each))
    )
    return [f"U+{ord(each):04X}" for each in sorted(lacking)]


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cf", "Cc") or "\ufe00" <= character <= "\ufe0f"


def width(text: str, size: float, *, bold: bool = False) -> float:
    return size * sum(font.widths.get(each, 0) for font, run in runs(text, bold=bold) for each in run)


def wrap(text: str, room: float, size: float, *, bold: bool = False, most: int = 10_000) -> list[str]:
    """Lines that fit. If there would be more than `most`, the last ends with an ellipsis."""
    if width(text, size, bold=bold) <= room:
        return [text]
    lines, used = [""], 0.0
    for piece in _PIECE.findall(text):
        for part in [piece] if width(piece.rstrip(), size, bold=bold) <= room else piece:
            if lines[-1] and used + width(part.rstrip(), size, bold=bold) > room:
                if len(lines) == most:
                    return [*map(str.rstrip, lines[:-1]), lines[-1].rstrip()[:-1] + "…"]
                lines, used = [*lines, ""], 0
            lines[-1] += part
            used += width(part, size, bold=bold)
    return [line.rstrip() for line in lines]
