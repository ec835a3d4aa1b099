"""Spooling of single-pass sources, so that they can be read more than once."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from tempfile import TemporaryDirectory

from nbspec.data.memory import materialize_table
from nbspec.data.sources import DataSource, as_files


@contextmanager
def spool_data(data: DataSource) -> Iterator[DataSource]:
    """Yield an equivalent of `data` that can be read repeatedly inside the block.

    Pipes are copied to temporary files, which keep the pipe's name in errors, notes and `Batch.file`.
    Lazy frames and Arrow streams are collected in memory.
    """
    if (files := as_files(data)) is None:
        yield materialize_table(data)
        return
    with TemporaryDirectory() as directory:
        paths, display_names = list(files.paths), dict(files.display_names)
        for index, path in enumerate(files.paths):
            if _is_pipe(path):
                paths[index] = os.path.join(directory, f"{index}{os.path.basename(path)}")
                display_names[paths[index]] = files.get_display_name(path)
                with (
                    nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe,
                    open(paths[index], "wb") as spool_file,
                ):
                    shutil.copyfileobj(pipe, spool_file)
        yield replace(files, paths=tuple(paths), display_names=display_names)


def _is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)))
