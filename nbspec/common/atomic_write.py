"""Atomic file replacement: after any failure, the file has either its old or its new content."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nbspec.errors import ErrorCode, NbspecError

FilePath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: FilePath, check: Callable[[], None] | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces the file when the block exits without an exception.

    Args:
        path: The file to create or replace. It keeps its mode, and a symbolic link is followed.
        check: Called just before the rename, under a lock that other nbspec processes honour.
            It raises to cancel the write.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be renamed over
            with open(path, "wb") as stream:
                yield stream
        else:
            with _replace_file(Path(os.path.realpath(path)), check) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{path}: cannot write: {error.strerror or error}; nothing was changed"
        raise NbspecError(message, code=ErrorCode.WRITE_FAILED) from error


@contextmanager
def _replace_file(target_path: Path, check: Callable[[], None] | None) -> Iterator[BinaryIO]:
    if target_path.exists() and not os.access(target_path, os.W_OK):
        raise PermissionError("the file is read-only")
    temporary_path = target_path.with_name(f".nbspec-{os.urandom(6).hex()}.tmp")
    try:
        with _open_temporary_file(temporary_path) as stream:
            yield stream
            stream.flush()
            if check:
                os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            _copy_permissions(target_path.stat(), temporary_path)
        with _lock_directory(target_path.parent):
            if check:
                check()
            os.replace(temporary_path, target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _open_temporary_file(path: Path) -> Iterator[BinaryIO]:
    """Where O_TMPFILE exists, link the file to `path` only when complete, so that a kill leaves no file."""
    descriptor = None
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with open(path, "xb") if descriptor is None else open(descriptor, "wb") as stream:
        yield stream
        if descriptor is not None:
            # Python calls linkat(), which can follow this link, only if it is given a descriptor.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _copy_permissions(source_status: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(path, source_status.st_uid, source_status.st_gid)
    os.chmod(path, stat.S_IMODE(source_status.st_mode))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    if sys.platform == "win32":
        import msvcrt
        import tempfile

        descriptor = os.open(Path(tempfile.gettempdir(), "nbspec.lock"), os.O_CREAT | os.O_RDWR)
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
    else:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY)
        with suppress(OSError):  # some network file systems do not support locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(descriptor)
