"""From a spec's JSON value to its declaration and fit, collecting all errors in one pass."""

from dataclasses import replace
from functools import reduce
from operator import getitem

from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.definition.settings import iter_version_requirements
from nbspec.document.schema import MAX_PROBLEMS, validate_schema
from nbspec.errors import ErrorCode, Problem, append_hint


def parse_definition(value: object, problems: list[Problem]) -> tuple[Declaration, Fitted | None] | None:
    """Parse the keys of `value` that satisfy the schema, and append every error to `problems`.

    Returns None if nothing can be parsed. The result is valid only if no error was appended.
    """
    problems += (violations := validate_schema(value))
    has_bad_version = any(violation.path == ("nbspec",) for violation in violations)
    if not isinstance(value, dict) or len(violations) >= MAX_PROBLEMS or has_bad_version:
        return None
    valid = dict(value)
    for path in {violation.path for violation in violations if violation.path}:
        if path[0] == "features" and len(path) > 1:
            valid["features"] = {name: item for name, item in valid["features"].items() if name != path[1]}
            valid.pop("examples", None)
        else:
            valid.pop(str(path[0]), None)
    if "features" not in valid:
        valid.pop("examples", None)
    for path, min_version in iter_version_requirements(valid):
        if min_version > valid.get("nbspec", min_version):
            setting = reduce(getitem, path, valid)
            subject = f"{path[-1]}: {setting}" if isinstance(setting, str) else path[-1]
            message, hint = f"`{subject}` needs format version {min_version}", f"set `nbspec: {min_version}`"
            problems.append(Problem(message, path, True, code=ErrorCode.UNSUPPORTED_VERSION, hint=hint))
    declaration = Declaration.from_mapping(valid, problems)
    if "classes" in value and "classes" not in valid:
        problems[:] = [problem for problem in problems if problem.code is not ErrorCode.MISSING_CLASSES]
    fitted = Fitted.from_mapping(valid["fitted"], problems) if "fitted" in valid else None
    if indices := [index for index, problem in enumerate(problems) if problem.path[:1] == ("fitted",)]:
        last = problems[indices[-1]]
        hint = "or delete `fitted`, and fit again"
        problems[indices[-1]] = replace(last, hint=append_hint(last.hint, hint) if last.hint else hint)
    return declaration, fitted
