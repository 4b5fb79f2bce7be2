"""Reads server-sent events from pieces of any size."""

from collections.abc import Iterator

_BOM = b"\xef\xbb\xbf"


class Events:
    def __init__(self) -> None:
        self.last_id, self.retry_seconds = "", 0.1
        self.restart()

    def restart(self) -> None:
        """For a new connection: an event that was cut off comes again."""
        self._line, self._after_return = bytearray(), False
        self._data, self._id = bytearray(), self.last_id

    @property
    def size(self) -> int:
        """Of the event that is not yet whole."""
        return len(self._line) + len(self._data)

    def feed(self, part: bytes) -> Iterator[bytes]:
        """Gives the data of each event that the part completes."""
        rest = part.removeprefix(b"\n") if self._after_return else part
        self._after_return = part.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line, self._line = bytes(self._line).rstrip(b"\r\n").removeprefix(_BOM), bytearray()
                if line:
                    self._field(line)
                    continue
                data, self._data, self.last_id = bytes(self._data), bytearray(), self._id
                if data.strip():
                    yield data[:-1]

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"id":
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit():
            self.retry_seconds = int(value[:9]) / 1000
