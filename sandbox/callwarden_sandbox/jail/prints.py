"""What a worker prints: kept up to a cap, counted beyond it, and never mixed with its result."""

import os

KEPT_BYTES = 64 * 1024


class Stream:
    """The reading end of a worker's standard output or error."""

    def __init__(self) -> None:
        self.descriptor, self.worker_end = os.pipe()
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
        text = self.kept.decode(errors="replace")
        if self.size > len(self.kept):
            text += f"\n[cut: {self.size - len(self.kept)} more bytes]"
        self.kept, self.size = b"", 0
        return text
