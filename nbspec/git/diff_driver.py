"""The diff driver: what `git diff` shows for two versions of a spec file."""

from difflib import unified_diff

from nbspec.errors import SpecError
from nbspec.git.versions import SpecVersion, insert_fit
from nbspec.review.diff import diff_specs, format_diff_text


def format_file_diff(old: bytes, new: bytes, old_path: str, new_path: str) -> str:
    """Return a line diff of the declarations, followed by the semantic diff of the models.

    If either side is not a valid spec, return a line diff of the whole files.
    """
    try:
        before, after = SpecVersion.from_bytes(old, old_path), SpecVersion.from_bytes(new, new_path)
    except SpecError:
        return _format_line_diff(
            old.decode(errors="replace"), new.decode(errors="replace"), old_path, new_path
        )
    old_text, new_text = (insert_fit(version.template, "fitted: ...") for version in (before, after))
    line_diff = _format_line_diff(old_text, new_text, old_path, new_path)
    return line_diff + "\n" * bool(line_diff) + format_diff_text(diff_specs(before.spec, after.spec))


def _format_line_diff(old: str, new: str, old_path: str, new_path: str) -> str:
    lines = unified_diff(old.splitlines(), new.splitlines(), f"a/{old_path}", f"b/{new_path}", lineterm="")
    return "".join(line + "\n" for line in lines)
