"""Tells the runs that share a cache which replies another is buying, so that none is paid twice.

A claim is a lock on one byte of an empty file. The system drops it if its process is killed.
"""

import errno
import os
import sys
import threading
from pathlib import Path
from typing import ClassVar

_FILES = 8  # the system walks all of a file's locks to set one
_IS_TAKEN = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)


class Claims:
    """Such locks belong to a whole process, so its runs share one of these for each cache."""

    _open: ClassVar[dict[Path, "Claims"]] = {}
    _lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self._path = path
        names = (path / f".claims-{number}.lock" for number in range(_FILES))
        self._files = [os.open(name, os.O_RDWR | os.O_CREAT, 0o600) for name in names]
        self._held: set[int] = set()
        self._users = 0

    @classmethod
    def open(cls, folder: Path) -> "Claims":
        path = folder.resolve()
        with cls._lock:
            claims = cls._open[path] = cls._open.get(path) or cls(path)
            claims._users += 1
        return claims

    def close(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                del self._open[self._path]
                for file in self._files:
                    os.close(file)

    def take(self, key: bytes) -> bool:
        place = int.from_bytes(key[:7])
        with self._lock:
            if place in self._held or not _set_lock(self._files, place, locked=True):
                return False
            self._held.add(place)
        return True

    def release(self, key: bytes) -> None:
        place = int.from_bytes(key[:7])
        with self._lock:
            if place in self._held:
                self._held.remove(place)
                _set_lock(self._files, place, locked=False)


def _set_lock(files: list[int], place: int, *, locked: bool) -> bool:
    """False if another process holds it. A disk that is out of locks holds no call up."""
    file = files[place % _FILES]
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(file, place, os.SEEK_SET)
            msvcrt.locking(file, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, place)
    except OSError as error:
        return error.errno not in _IS_TAKEN
    return True
