"""Running git: loading a spec at a revision, merging text, and reading a file's history."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from nbspec.errors import ErrorCode, NbspecError
from nbspec.spec import Spec, load, loads


def load_revision(name: str) -> Spec:
    """Load the spec in the file `name` or, if there is no such file, at git's `REV:PATH`."""
    if os.path.exists(name) or ":" not in os.path.splitdrive(name)[1]:
        return load(name)
    try:
        content = run_git("cat-file", "blob", "--", name).stdout
    except NbspecError as error:
        raise NbspecError(
            f"{name}: there is no such file, and as REV:PATH, {error}", code=ErrorCode.READ_FAILED
        ) from None
    return loads(content, name)


def merge_text(base: bytes, ours: bytes, theirs: bytes, marker_size: int) -> tuple[bytes, bool]:
    """Return the result of `git merge-file`, and whether it is free of conflicts."""
    with TemporaryDirectory() as directory:
        options, paths = [f"--marker-size={marker_size}"], []
        for name, content in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(directory, name).write_bytes(content)
            options += ["-L", name]
            paths.append(os.path.join(directory, name))
        process = run_git("merge-file", "-p", *options, *paths, allowed_statuses=range(128))
    return process.stdout, process.returncode == 0


def iter_shared_versions(base: bytes, ours: bytes, theirs: bytes, path: str) -> Iterator[bytes]:
    """Yield the versions of `path` in the history of both sides but not of `base`, as after a squash.

    A version is identified by its blob hash, whichever commit on whichever branch holds it.
    """
    pathspec = ("--", f":(top,literal){path}")
    commits = run_git("rev-list", "--all", "--full-history", *pathspec).stdout
    changes = run_git("diff-tree", "--stdin", "--root", "-m", "-r", *pathspec, input=commits).stdout
    parents: dict[bytes, set[bytes]] = defaultdict(set)
    for old, new in re.findall(rb"^:\d+ \d+ (\w+) (\w+) ", changes, re.MULTILINE):
        parents[new] |= {old} if old.strip(b"0") else set()

    def find_ancestor_blobs(content: bytes) -> set[bytes]:
        """Return the content's blob and its ancestors, by breadth-first search."""
        visited = frontier = {
            run_git("hash-object", "--stdin", input=content).stdout.strip()
        } & parents.keys()
        while frontier := {parent for blob in frontier for parent in parents.get(blob, ())} - visited:
            visited = visited | frontier
        return visited

    if base_blobs := find_ancestor_blobs(base):  # a virtual base, merged from several, has no history
        for blob in sorted((find_ancestor_blobs(ours) & find_ancestor_blobs(theirs)) - base_blobs):
            yield run_git("cat-file", "blob", blob.decode()).stdout


def run_git(
    *arguments: str, input: bytes = b"", allowed_statuses: range = range(1)
) -> subprocess.CompletedProcess[bytes]:
    """Run git and capture its output. Raise NbspecError for an exit status not in `allowed_statuses`."""
    try:
        process = subprocess.run(["git", *arguments], capture_output=True, input=input, check=False)
    except FileNotFoundError:
        raise NbspecError("git is needed, but is not on the PATH") from None
    if process.returncode not in allowed_statuses:
        reason = process.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise NbspecError(f"git failed: {reason}")
    return process
