"""Behaviour that Windows, macOS and other YAML parsers need, simulated on any platform."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nbspec.cli.shared import build_files, open_output
from nbspec.common import parallel
from nbspec.document.render import to_yaml


def test_wildcards_in_data_paths_are_expanded_on_windows(cli, monkeypatch):
    for name in "b.csv", "a.csv":
        Path(name).touch()
    monkeypatch.setattr(sys, "platform", "win32")
    assert build_files(["*.csv", "*.tsv"], None).paths == ("a.csv", "b.csv", "*.tsv")


def test_closed_pipe_on_windows_raises_broken_pipe_error(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(BrokenPipeError), open_output(None):
        raise OSError(errno.EINVAL, "Invalid argument")


def test_standard_output_is_utf8_under_a_legacy_encoding(cli):
    Path("模型.yaml").write_text("nbspec: 1\nfeatures: {x: gaussian}\n")
    command = [sys.executable, "-m", "nbspec", "validate", "模型.yaml"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert output.decode().startswith("模型.yaml: valid")


def test_workers_use_every_core_without_a_controllable_blas(monkeypatch):
    monkeypatch.setattr(parallel, "_find_blas_libraries", list)
    with parallel.limit_blas_threads() as thread_count:
        assert thread_count == os.cpu_count()


def test_exponent_like_strings_are_quoted():
    assert to_yaml({"E1": ["e2", "E-3", "e", "E1a"]}) == '"E1": ["e2", "E-3", e, E1a]'
