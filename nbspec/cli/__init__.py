"""The command line: parse, call, print. Each module in `commands` holds one `command`."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from nbspec.cli import commands
from nbspec.common.formatting import format_suggestion
from nbspec.errors import NbspecError, quote_value

_ALIASES = {
    "train": "fit",
    "predict": "score",
    "classify": "score",
    "explain": "score --explain 3",
    "test": "evaluate",
    "eval": "evaluate",
    "update": "fit --update",
    "convert": "export",
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_").replace("_", "-") for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        for module in iter_modules(commands.__path__):
            if module.name.rstrip("_").replace("_", "-") == name:
                return import_module(f"{commands.__name__}.{module.name}").command
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, names = args[0], self.list_commands(ctx)
        if name not in names and not name.startswith("-") and not ctx.resilient_parsing:
            hint = (
                f'; did you mean "{_ALIASES[name]}"?' if name in _ALIASES else format_suggestion(name, names)
            )
            ctx.fail(f"unknown command {quote_value(name)}{hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NbspecError as error:
            click.echo(str(error), err=True)
        except BrokenPipeError:  # the reader closed the pipe, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except (OSError, MemoryError) as error:
            click.echo(
                f"nbspec: {getattr(error, 'strerror', None) or str(error) or 'out of memory'}", err=True
            )
        raise click.exceptions.Exit(1)


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="nbspec", prog_name="nbspec")
def main() -> None:
    """Naive Bayes models as YAML or JSON files.

    \b
    Example:
      nbspec init train.csv --target species -o model.yaml
      nbspec fit model.yaml train.csv
      nbspec score model.yaml new.csv -o scores.csv
    """


class _PandasImportBlocker:
    """pyarrow imports pandas wherever it is installed, which takes longer than most commands do."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the nbspec command does not use pandas", name=name)


def run_program() -> None:
    """Run the command line. Unlike `main`, this changes process-wide settings."""
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:  # closed, as a service or a scheduler may leave it
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a redirected stream is cp1252
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # macOS: threadpoolctl cannot limit Accelerate
    sys.meta_path.insert(0, _PandasImportBlocker())
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # the default pool retains freed memory
    gc.set_threshold(200_000)  # imports allocate many objects and no garbage
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # removes temporary files
    try:
        main(prog_name="nbspec", windows_expand_args=False)  # click would expand * and ~ in every argument
    finally:
        gc.freeze()  # skips the collection at exit
