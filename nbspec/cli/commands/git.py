from pathlib import Path

import click

from nbspec.cli.shared import print_stderr, write_result
from nbspec.common.atomic_write import write_atomically


@click.group("git")
def command() -> None:
    """Make git diff and merge specs as models, not as lines.

    \b
    Example:
      nbspec git setup
    """


@command.command("setup")
@click.argument("paths", nargs=-1, metavar="[SPEC]...")
def run_setup(paths: tuple[str, ...]) -> None:
    """Set up the diff and merge drivers in this repository.

    SPEC is a file or a pattern; the default is every spec in the repository. It changes .gitattributes and
    the repository's own config, and lists the changes. Run it once in each clone.

    \b
    Example:
      nbspec git setup 'models/*.yaml'
    """
    from nbspec.git.setup import configure_git

    changes = configure_git(paths)
    for key, value in changes.config.items():
        click.echo(f"git config: set {key} to {value}")
    for line in changes.attribute_lines:
        click.echo(f".gitattributes: added {line}")
    if changes.attribute_lines:
        print_stderr("commit .gitattributes, and run `nbspec git setup` in every other clone")
    elif not changes.config:
        click.echo("already set up; nothing changed")


@command.command("diff-driver", hidden=True)
@click.argument("path")
@click.argument("arguments", nargs=-1)
def run_diff_driver(path: str, arguments: tuple[str, ...]) -> None:
    """Git calls this with a path and, for each side, a file, a hash and a mode. A rename adds a new path."""
    from nbspec.git.diff_driver import format_file_diff

    if len(arguments) < 6:
        text = f"* Unmerged path {path}\n"
    else:
        new_path = arguments[6] if arguments[6:] else path
        old, new = (
            b"" if name == "/dev/null" else Path(name).read_bytes() for name in (arguments[0], arguments[3])
        )
        text = f"diff --nbspec a/{path} b/{new_path}\n{format_file_diff(old, new, path, new_path)}"
    write_result(text.encode(errors="surrogateescape"), None)


@command.command("merge-driver", hidden=True)
@click.argument("files", nargs=3, type=click.Path(path_type=Path))
@click.argument("marker_size", type=int)
@click.argument("path")
def run_merge_driver(files: tuple[Path, Path, Path], marker_size: int, path: str) -> None:
    """Git calls this with the ancestor, ours and theirs, and takes the result from ours."""
    from nbspec.git.merge_driver import merge_versions
    from nbspec.git.repository import iter_shared_versions

    base, ours, theirs = (file.read_bytes() for file in files)
    merged = merge_versions(
        base, ours, theirs, path, marker_size, iter_shared_versions(base, ours, theirs, path)
    )
    with write_atomically(files[1]) as stream:
        stream.write(merged.content)
    print_stderr(*(f"nbspec: {path}: {message}" for message in merged.messages))
    if not merged.is_clean:
        raise click.exceptions.Exit(1)
