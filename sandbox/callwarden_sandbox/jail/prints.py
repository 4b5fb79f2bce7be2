"""What a worker prints: kept up to a cap, counted beyond it, and never mixed with its result."""

import codecs
import os

KEPT_BYTES = 64 * 1024


class Stream:
    """The reading end of a worker's standard output or error."""

    def __init__(self) -> None:
        self.descriptor, self.worker_end = os.pipe()
        os.fchmod(
            self.worker_end, 0o622
        )  # Opening /dev/stderr checks this, and the jail may be another user.
        os.set_blocking(self.descriptor, False)
        self.kept = b""
        self.size = 0

    def read(self) -> bool:
        """Takes what is waiting, up to a megabyte; false once every writer has gone."""
        try:
            data = os.read(self.descriptor, 1 << 20)
        except BlockingIOError:
            return True
        self.size += len(data)
        self.kept += data[: KEPT_BYTES - len(self.kept)]
        return bool(data)

    def take(self) -> str:
        self.read()
        if self.size > len(self.kept):
            text, whole = codecs.utf_8_decode(self.kept, "replace", False)  # Leaves out a split character.
            text += f"\n[cut: {self.size - whole} more bytes]"
        else:
            text = self.kept.decode(errors="replace")
        self.kept, self.size = b"", 0
        return text
