"""The run summary: the counts and messages that a command prints to standard error."""

from nbspec.common.account import MAX_EXAMPLES, Account
from nbspec.common.formatting import format_count, format_values
from nbspec.errors import quote_value

_MAX_FEATURES = 20


def format_run_summary(account: Account) -> list[str]:
    """Return one line for each count and message in `account`, except its row count."""
    lines = []
    if account.invalid_row_count:
        invalid_rows = format_count(account.invalid_row_count, "row")
        lines.append(f"invalid: {invalid_rows} left blank; see the error column")
    if missing := [
        f"{quote_value(name)} {count:,}" for name, count in account.missing.most_common() if count
    ]:
        omitted_count = len(missing) - _MAX_FEATURES
        suffix = f" and {omitted_count:,} more features" if omitted_count > 0 else ""
        lines.append(f"missing: {', '.join(missing[:_MAX_FEATURES])}{suffix}")
    for feature, count in account.unseen.most_common(_MAX_FEATURES):
        levels = account.unseen_levels[feature]
        examples = format_values(levels[:MAX_EXAMPLES]) + (" and others" if levels[MAX_EXAMPLES:] else "")
        lines.append(f"unseen: {quote_value(feature)} {count:,} ({examples or 'no known token'})")
    if len(account.unseen) > _MAX_FEATURES:
        lines.append(f"unseen: in {len(account.unseen) - _MAX_FEATURES:,} more features")
    for feature, matches in account.normalized_matches.items():
        pairs = ", ".join(f"{quote_value(value)} as {quote_value(level)}" for value, level in matches.items())
        lines.append(f"note: {quote_value(feature)}: read {pairs}")
    lines += [f"note: {note}" for note in dict.fromkeys(account.notes)]
    return lines + [f"warning: {warning}" for warning in dict.fromkeys(account.warnings)]
