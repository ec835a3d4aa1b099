"""Configuring a repository to use nbspec's diff and merge drivers for its specs."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nbspec.common.atomic_write import write_atomically
from nbspec.errors import ErrorCode, NbspecError
from nbspec.git.repository import run_git
from nbspec.spec import load

_ATTRIBUTES = "diff=nbspec merge=nbspec"
_PATH_HINT = "name a spec, or a pattern such as 'models/*.yaml'"
_SPEC_GLOBS = ("*.yaml", "*.yml", "*.json")
_VERSION_KEY_PATTERN = r"""nbspec["']? *: *[0-9]"""


@dataclass(frozen=True)
class SetupChanges:
    """What `configure_git` changed: the config values that it set, and the lines added to .gitattributes."""

    config: dict[str, str]
    attribute_lines: list[str]


def configure_git(paths: Sequence[str] = ()) -> SetupChanges:
    """Configure the current repository to use the drivers, and return what changed.

    `paths` are files or glob patterns. The default is every valid spec in the repository.
    """
    root = Path(_read_git_output("rev-parse", "--show-toplevel"))
    patterns = [_to_attribute_pattern(path, root) for path in paths or _find_unconfigured_specs(root)]
    return SetupChanges(_update_config(), _update_attributes(root / ".gitattributes", patterns))


def _update_config() -> dict[str, str]:
    # An absolute path, as editors run git outside the environment; -P keeps the repository off sys.path.
    program = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m nbspec git"
    expected = {
        "diff.nbspec.command": f"{program} diff-driver --",
        "merge.nbspec.name": "nbspec: add up the fits",
        "merge.nbspec.driver": f"{program.replace('%', '%%')} merge-driver -- %O %A %B %L %P",
    }
    changed = {}
    for key, value in expected.items():
        if _read_git_output("config", "--local", "--default", "", "--get", key) != value:
            run_git("config", "--local", "--replace-all", key, value)
            changed[key] = value
    return changed


def _update_attributes(file: Path, patterns: list[str]) -> list[str]:
    content = file.read_bytes() if file.exists() else b""
    lines = [f"{pattern} {_ATTRIBUTES}" for pattern in dict.fromkeys(patterns)]
    if new_lines := [line for line in lines if os.fsencode(line) not in content.splitlines()]:
        newline = b"\r\n" if b"\r\n" in content else b"\n"
        with write_atomically(file) as stream:
            stream.write(content + (newline if content and not content.endswith(b"\n") else b""))
            stream.writelines(os.fsencode(line) + newline for line in new_lines)
    return new_lines


def _find_unconfigured_specs(root: Path) -> list[str]:
    """Return the absolute paths of the repository's valid specs that do not use both drivers yet."""
    search = ("grep", "-lzE", "--untracked", "--no-color", _VERSION_KEY_PATTERN, "--", *_SPEC_GLOBS)
    matches = run_git("-C", str(root), *search, allowed_statuses=range(2)).stdout.split(b"\0")[:-1]
    names = [name for name in map(os.fsdecode, matches) if _is_valid_spec(root / name)]
    if not names:
        raise NbspecError("this repository holds no valid spec", hint=_PATH_HINT)
    return [str(root / name) for name in names if not _uses_drivers(root, name)]


def _uses_drivers(root: Path, name: str) -> bool:
    fields = _read_git_output("-C", str(root), "check-attr", "-z", "diff", "merge", "--", name).split("\0")
    return fields[2::3] == ["nbspec", "nbspec"]  # each record is a path, an attribute and a value


def _is_valid_spec(path: Path) -> bool:
    try:
        load(path)
    except NbspecError:
        return False
    return True


def _to_attribute_pattern(path: str, root: Path) -> str:
    """Convert a file or glob, relative to the working directory, to a pattern for the root .gitattributes."""
    real_path = Path(os.path.realpath(path))
    if not real_path.is_relative_to(root := root.resolve()):
        raise NbspecError(f"{path}: this is outside the repository", code=ErrorCode.INVALID_OPTION)
    pattern = "/" + real_path.relative_to(root).as_posix()
    if real_path.is_file():
        pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", pattern)
    elif real_path.is_dir() or not re.search(r"[*?\[]", path):
        raise NbspecError(f"{path}: there is no such file", code=ErrorCode.READ_FAILED, hint=_PATH_HINT)
    elif "/" not in Path(path).as_posix():
        pattern = f"{pattern.rpartition('/')[0]}/**/{path}".removeprefix("/**/")  # at any depth, as in git
    if re.search(r'[\0- "]|^[#!]', pattern):
        return '"' + re.sub(r'[\0-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", pattern) + '"'
    return pattern


def _read_git_output(*arguments: str) -> str:
    return os.fsdecode(run_git(*arguments).stdout).removesuffix("\n")
