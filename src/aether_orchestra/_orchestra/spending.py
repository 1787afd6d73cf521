"""What all of a user's processes have spent in the last 24 hours.

Each hour has a file of 8-byte amounts in picodollars, which processes only append to. So there is
no lock for a suspended one to hold. An hour counts until all of it is a day old.
"""

import os
import struct
import time
from contextlib import suppress
from pathlib import Path

_AMOUNT = struct.Struct("<q")
_HOURS = 24


class DailyLedger:
    """While the disk takes no writes, it still counts this process's own spending."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hour: int | None = None
        self._file: int | None = None
        self._offset = 0
        self._total = 0
        self._unwritten: dict[int, int] = {}

    def add(self, picos: int, /) -> None:
        hour = self._open()
        with suppress(OSError, struct.error):
            if self._file is not None and os.write(self._file, _AMOUNT.pack(picos)):
                return
        self._unwritten[hour] = self._unwritten.get(hour, 0) + picos

    def total(self) -> int:
        hour = self._open()
        with suppress(OSError):
            while self._file is not None and (new := self._read(self._file)):
                self._offset += len(new)
                self._total += _sum(new)
        own = (picos for then, picos in self._unwritten.items() if then >= hour - _HOURS)
        return self._total + sum(own)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._hour = self._file = None

    def _read(self, file: int) -> bytes:
        return _whole(os.pread(file, 1 << 16, self._offset))

    def _open(self) -> int:
        """This hour's file, and the sum of the earlier ones. Returns the hour."""
        if (hour := int(time.time() // 3600)) != self._hour:
            self.close()
            self._hour, self._offset, self._total = hour, 0, 0
            with suppress(OSError):
                for folder in (self._folder.parent, self._folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
                self._file = os.open(self._folder / str(hour), flags, 0o600)
            for path in self._folder.glob("[0-9]*"):
                with suppress(OSError, ValueError):
                    if int(path.name) < hour - _HOURS:
                        path.unlink()
                    elif int(path.name) != hour:
                        self._total += _sum(_whole(path.read_bytes()))
        return hour


def _whole(data: bytes) -> bytes:
    return data[: len(data) - len(data) % _AMOUNT.size]


def _sum(data: bytes) -> int:
    return sum(amount for (amount,) in _AMOUNT.iter_unpack(data))
