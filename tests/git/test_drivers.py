import re

import pytest

import nbspec
from nbspec.git.diff_driver import format_file_diff
from nbspec.git.merge_driver import merge_versions

TEXT = """\
nbspec: 1
name: first
target: y
# the features
features:
  x: gaussian
  k: categorical
"""
A, B, C = ([{"x": x, "k": k, "y": y} for x, k, y in rows] for rows in (
    [(1, "p", "a"), (2, "q", "b"), (4, "p", "a")],
    [(3, "r", "a"), (9, "q", "c")],
    [(5, "p", "b"), (7, "s", "a")],
))  # fmt: skip
BASE = nbspec.loads(TEXT).fit(A)


pytestmark = pytest.mark.usefixtures("isolated_git")


def run_merge(*sides, path="m.yaml"):
    result = merge_versions(
        *((side if isinstance(side, str) else side.dumps()).encode() for side in sides), path
    )
    return result.content.decode(), result.is_clean, "\n".join(result.messages)


def edit_spec(spec, old, new):
    return nbspec.loads(spec.dumps().replace(old, new, 1))


def resolve_conflict(side, text):
    return re.sub(r"(?s)<{7} ours\r?\n(.*?)={7}\r?\n(.*?)>{7} theirs\r?\n", rf"\{side}", text)


LAYOUTS = {
    "yaml": BASE.dumps(),
    "json": BASE.dumps("json"),
    "windows": "\ufeff" + BASE.dumps().replace("\n", "\r\n"),
    "fit first": BASE.dumps().removeprefix(TEXT) + TEXT,
    "no final newline": BASE.dumps().rstrip(),
    "comment below": BASE.dumps() + "\n# the end\n",
    "one line": " ".join(BASE.dumps("json").split()),
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_updates_are_merged_in_any_layout(text):
    base = nbspec.loads(text)
    result, is_clean, messages = run_merge(base, base.update(B), base.update(C))
    assert is_clean and "3 + 2 + 2 = 7 rows" in messages
    assert result == nbspec.loads(result).fit(A + B + C).dumps()
    numbers = r'[\d.]+|digest"?: "?\w+"?'
    assert re.sub(numbers, "", result) == re.sub(numbers, "", base.update(B + C).dumps())


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_each_conflict_side_is_complete_fit(text):
    base = nbspec.loads(text)
    ours, theirs = base.update(B), base.fit(C)
    result, is_clean, _ = run_merge(base, ours, theirs)
    assert not is_clean
    assert [nbspec.loads(resolve_conflict(side, result)) for side in (1, 2)] == [ours, theirs]


def test_declarations_are_merged_as_text():
    ours = edit_spec(BASE, "name: first", "name: second  # renamed").update(B)
    theirs = edit_spec(BASE, "  k: categorical\n", "").update(C)
    result, is_clean, _ = run_merge(BASE, ours, theirs)
    assert is_clean and result.startswith(
        TEXT.replace("first", "second  # renamed").partition("  k:")[0] + "fitted"
    )
    assert result == nbspec.loads(result).fit(A + B + C).dumps()


def test_fits_are_merged_despite_declaration_conflict():
    ours, theirs = (edit_spec(BASE, "first", name).update(rows) for name, rows in (("one", B), ("two", C)))
    result, is_clean, messages = run_merge(BASE, ours, theirs)
    assert not is_clean and "the declarations conflict" in messages and result.count("<<<<<<<") == 1
    assert nbspec.loads(resolve_conflict(2, result)).fitted.rows.sum() == 7


@pytest.mark.parametrize("base", [BASE, nbspec.loads(TEXT)], ids=["fitted", "not fitted"])
def test_fit_changed_on_one_side_is_copied(base):
    refit, with_alpha = base.fit(C), edit_spec(base, "  k: categorical\n", "  k: categorical\nalpha: 2\n")
    expected = edit_spec(refit, "  k: categorical\n", "  k: categorical\nalpha: 2\n").dumps()
    assert run_merge(base, refit, with_alpha) == run_merge(base, with_alpha, refit) == (expected, True, "")
    assert run_merge(base, refit, with_alpha.fit(C)) == (expected, True, "")


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "reason"),
    [
        (BASE, BASE.update(B), BASE.fit(C), "their side was fitted from scratch"),
        (BASE, BASE.fit(B + C), BASE.update(B), "our side was fitted from scratch"),
        (
            BASE,
            BASE.update(B),
            edit_spec(BASE, "x: gaussian", "x: poisson").fit(A),
            '"x": `type` is "poisson"',
        ),
        (TEXT, BASE, BASE.fit(B), "each side fitted it from scratch"),
        ("", BASE, BASE.fit(B), "each side fitted it from scratch"),
    ],
)
def test_unmergeable_fits_conflict_with_reason(base, ours, theirs, reason):
    result, is_clean, messages = run_merge(base, ours, theirs)
    assert not is_clean and reason in messages and "<<<<<<< ours\nfitted:" in result


@pytest.mark.parametrize("base", [BASE, TEXT], ids=["fitted", "not fitted"])
def test_same_rows_on_both_sides_count_once(base):
    theirs = edit_spec(BASE, "first", "other").update(B[:1]).update(B[1:])
    result, is_clean, _ = run_merge(base, BASE.update(B), theirs)
    assert is_clean and nbspec.loads(result).fitted.rows.sum() == 5


def test_invalid_combination_of_valid_changes_conflicts():
    ours = edit_spec(BASE, "nbspec: 1\n", "nbspec: 1\nalpha: 2\n")
    theirs = edit_spec(BASE, "fitted:", "alpha: 3\nfitted:")
    assert run_merge(BASE, ours, theirs)[1:] == (
        False,
        'together, the changes make an invalid spec: the key "alpha" is written twice; remove one',
    )
    _, is_clean, messages = run_merge(
        BASE, edit_spec(BASE, "name:", "thresholds: {b: 0.9}\nname:"), BASE.fit(B)
    )
    assert not is_clean and 'give no model: "b" is not a class' in messages


def test_non_specs_and_invalid_specs_are_merged_as_text():
    assert run_merge("a: 1\n\nb: 1\n", "a: 2\n\nb: 1\n", "a: 1\n\nb: 2\n") == ("a: 2\n\nb: 2\n", True, "")
    _, is_clean, messages = run_merge(BASE, BASE.update(B), BASE.dumps().replace("name:", "nam:"))
    assert not is_clean and "their side is not a valid spec" in messages
    assert run_merge(BASE, TEXT, edit_spec(BASE, "first", "other"))[:2] == (
        TEXT.replace("first", "other"),
        True,
    )
    assert not run_merge(BASE, TEXT, BASE.update(B))[1]


def test_diff_shows_comments_but_not_fitted_lines():
    new = edit_spec(BASE, "# the features", "# inputs").update(B)
    text = format_file_diff(BASE.dumps().encode(), new.dumps().encode(), "m.yaml", "m.yaml")
    assert "-# the features\n+# inputs\n" in text and "1 class added" in text and "variance:" not in text
    assert format_file_diff(b"a: 1\n", b"a: 2\n", "m", "m").endswith("-a: 1\n+a: 2\n")
