"""Reading and saving spec files with optimistic concurrency control."""

import os
from hashlib import sha256

from nbspec.common.atomic_write import write_atomically
from nbspec.document.file_kinds import FileKind, validate_kind
from nbspec.document.parse_result import MAX_BYTES
from nbspec.errors import ErrorCode, NbspecError, Problem, SpecError


class FileVersionTracker:
    """The SHA-256 digest of each file as it was last read or written through this tracker.

    A spec shares its tracker with the specs that `fit` derives from it, so each may overwrite the other.
    """

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def fork_tracker(self) -> "FileVersionTracker":
        """Return an independent copy. A write through either makes the other's version outdated."""
        tracker = FileVersionTracker()
        tracker._digests.update(self._digests)
        return tracker

    def read_file(self, file: str) -> bytes:
        """Return the content of `file`, and track its version. Raise SpecError if it cannot be read."""
        content = _read_bytes(file)
        self._digests[os.path.realpath(file)] = sha256(content).digest()
        return content

    def write_file(self, file: str, content: bytes) -> None:
        """Replace `file` atomically. Raise NbspecError if it is not a spec, or changed since it was read."""
        real_path = os.path.realpath(file)
        if real_path not in self._digests:
            validate_kind(file, FileKind.SPEC)

        def validate_version() -> None:
            digest = self._digests.get(real_path)
            if digest and os.path.exists(real_path) and sha256(_read_bytes(file)).digest() != digest:
                message = f"{file}: it changed on disk after it was read, so nothing was written"
                raise NbspecError(message, code=ErrorCode.FILE_CHANGED, hint="try again")

        is_same_size = os.path.isfile(real_path) and os.path.getsize(real_path) == len(content)
        if is_same_size and _read_bytes(file) == content:
            validate_version()  # a concurrent update with as many new rows may have written the same bytes
        else:
            with write_atomically(file, validate_version) as stream:
                stream.write(content)
        if real_path in self._digests:
            self._digests[real_path] = sha256(content).digest()


def _read_bytes(file: str) -> bytes:
    """Return at most MAX_BYTES + 1 bytes of `file`, which is enough to detect an oversized spec."""
    try:
        with open(file, "rb") as stream:
            return stream.read(min(os.fstat(stream.fileno()).st_size or MAX_BYTES, MAX_BYTES) + 1)
    except OSError as error:
        message = f"cannot read: {error.strerror or error}"
        raise SpecError(Problem(message, file=file, code=ErrorCode.READ_FAILED)) from error
