"""The columns that a model does not use, with the reasons that are known."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from nbspec.data.batch import ReadRequest, match_columns
from nbspec.data.sources import DataSource, iter_batches
from nbspec.errors import DataError
from nbspec.spec import Spec

_FEATURES_BLOCK = re.compile(r"^features:.*\n((?:(?:[ #].*)?\r?\n)*)", re.MULTILINE)
_COMMENTED_FEATURE = re.compile(
    r'^  # (?!CHECK: )(?:"(.+?)"|([^\s#].*?)):(?: .*?)?  # (.*?)\r?$', re.MULTILINE
)


def find_excluded_columns(spec: Spec, data: DataSource | None = None) -> dict[str, str]:
    """Return the reason for each column that has weight 0, is commented out, or is only in `data`."""
    declaration, model = spec.declaration, spec.compile()
    used_names = [*model.columns, *filter(None, (declaration.target, declaration.sample_weight))]
    unused_columns = set(declaration.columns).difference(used_names)
    reasons = {
        column: "its feature's final weight is 0"
        for column in declaration.columns
        if column in unused_columns
    }
    known_names = {*used_names, *model.terms, *reasons}
    reasons |= {name: reason for name, reason in _iter_drafted_exclusions(spec) if name not in known_names}
    if data is not None:
        with suppress(DataError):  # such as an array, which has no names
            request = ReadRequest(settings=declaration.input_settings, all_columns=True)
            header = list(next(iter_batches(data, request))().columns)
            matches = match_columns([*used_names, *reasons], header)
            if all(matches[name] for name in model.columns):  # otherwise the first line is not the header
                matched = {position for positions in matches.values() for position in positions}
                reasons |= {
                    name: "no feature uses it"
                    for position, name in enumerate(header)
                    if position not in matched
                }
    return reasons


def _iter_drafted_exclusions(spec: Spec) -> Iterator[tuple[str, str]]:
    """Yield what `init` records: `metadata.left_out` in JSON, and commented-out features in YAML."""
    metadata = spec.declaration.get_setting("metadata")
    if isinstance(metadata, Mapping) and isinstance(left_out := metadata.get("left_out"), Mapping):
        yield from ((str(name), str(reason)) for name, reason in left_out.items())
    if block := _FEATURES_BLOCK.search(spec.dumps()):
        for quoted_name, name, reason in _COMMENTED_FEATURE.findall(block[1]):
            yield quoted_name or name, reason
