import click

from nbspec.cli.output_guard import FileKind, protect_output
from nbspec.cli.run_summary import format_run_summary
from nbspec.cli.shared import expand_wildcards, print_stderr, write_result
from nbspec.common.formatting import format_count


@click.command("merge")
@click.argument("paths", nargs=-1, required=True, metavar="SPEC SPEC...")
@click.option("-o", "--output", required=True, metavar="OUT", help="Write here; it may be a SPEC.")
@click.option("--base", metavar="SPEC", help="The common ancestor of the SPECs. It is counted once.")
def command(paths: tuple[str, ...], output: str, base: str | None) -> None:
    """Add up fits of one declaration.

    The result is the first SPEC, with the fit of all their rows. Batches that they share count once.
    Any SPEC may be REV:PATH in git.

    \b
    Example:
      nbspec merge north.yaml south.yaml -o all.yaml
    """
    from nbspec.common.account import Account
    from nbspec.git.repository import load_revision

    paths = tuple(match for path in paths for match in expand_wildcards(path))
    if len(paths) < 2:
        raise click.UsageError("name at least two specs")
    protect_output(output, FileKind.SPEC)
    first, *others = map(load_revision, paths)
    account = Account()
    merged = first.merge(*others, base=load_revision(base) if base else None, account=account)
    if output == "-":
        write_result(merged.dumps(), None)
    else:
        merged.save(output)
    assert merged.fitted
    total = format_count(merged.fitted.rows.sum(), "row")
    print_stderr(*format_run_summary(account), f"merged {len(paths)} fits, of {total} in all; wrote {output}")
