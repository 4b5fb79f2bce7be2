"""Cuts an artifact's content into pages of JSON that never exceed a budget."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

type Form = Literal["rows", "text", "base64"]
type Pieces = Callable[[int], Iterator[bytes]]
"""From an offset on: each row as JSON, or else the content in pieces of any size."""

_OWN_KEYS = frozenset({"total_rows", "row_part", "row_ends", "artifact_id", "next_offset"})
_MIN_STRIDE = 1 << 24
_LONGEST_OFFSET = 1 << 63


def frame_fits(frame: dict[str, Any], budget: int) -> bool:
    """Whether the members around a table's rows can stand on a page, and leave room for rows."""
    is_plain = _OWN_KEYS.isdisjoint(frame) and isinstance(frame.get("notice", ""), str)
    return is_plain and len(to_json(frame)) <= budget // 2


@dataclass(frozen=True)
class Pager:
    artifact_id: str
    size: int
    form: Form
    length: int
    """In rows, or else in bytes."""
    frame: dict[str, Any]
    pieces: Pieces

    def page(self, offset: int, budget: int) -> bytes:
        if self.form == "rows":
            return self._rows(offset, budget)
        content = bytearray()
        for piece in self.pieces(offset):
            content += piece
            if len(content) > budget:
                break
        room = self._room({self.form: ""}, budget)
        if self.form == "text":
            text, count = _leading_text(content, room)
        else:  # Whole groups of three, so that the pages' texts join up too.
            count = min(len(content), room // 4 * 3)
            text = base64.b64encode(content[:count]).decode()
        return to_json(self._marked({self.form: text}, offset + count, offset + count < self.length))

    def _rows(self, offset: int, budget: int) -> bytes:
        """A row too large for a page comes in parts. Their offsets also count the bytes into that row."""
        stride = max(_MIN_STRIDE, self.length + 1)
        into_row, first = divmod(offset, stride)
        # A table that was cut must say so even where its columns have no room.
        frame = (
            self.frame
            if frame_fits(self.frame, budget)
            else {"truncated": self.frame.get("truncated") is True}
        )
        page = frame | {"total_rows": self.length}
        room, rows = self._room(page | {"rows": []}, budget), list[bytes]()
        for row in self.pieces(first):
            room -= len(row) + 1
            if room >= 0 and not into_row:
                rows.append(row)
            elif rows:
                break
            else:
                room = self._room(page | {"rows": [], "row_part": "", "row_ends": False}, budget)
                text, count = _leading_text(row[into_row : into_row + budget], room)
                ends = into_row + count >= len(row)
                page |= {"rows": [], "row_part": text, "row_ends": ends}
                after = first + 1 if ends else offset + count * stride
                return to_json(self._marked(page, after, after != self.length))
        after = first + len(rows)
        return b'%s,"rows":[%s]}' % (
            to_json(self._marked(page, after, after < self.length))[:-1],
            b",".join(rows),
        )

    def _room(self, empty_page: dict[str, Any], budget: int) -> int:
        return budget - len(to_json(self._marked(empty_page, _LONGEST_OFFSET, has_more=True))) - 1

    def _marked(self, page: dict[str, Any], next_offset: int, has_more: bool) -> dict[str, Any]:
        if not has_more:
            return page
        advice = "Read on from next_offset in the artifact, or ask for less."
        notice = f"This is a part of {self.size} bytes. {advice} {page.get('notice', '')}".strip()
        return page | {
            "truncated": True,
            "artifact_id": self.artifact_id,
            "next_offset": next_offset,
            "notice": notice,
        }


def _leading_text(content: bytes | bytearray, room: int) -> tuple[str, int]:
    """The start of `content` that takes at most `room` bytes inside a JSON string, and its length in bytes."""
    count = min(len(content), room)
    while True:
        while 0 < count < len(content) and content[count] & 0xC0 == 0x80:  # Not inside a character.
            count -= 1
        text = content[:count].decode(errors="replace")
        if (size := len(to_json(text)) - 2) <= room:
            return text, count
        count = count * room // size
