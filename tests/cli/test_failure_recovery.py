"""Real processes that are killed, run out of disk space, or race each other."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nbspec

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="these use Unix signals, limits and terminals"
)

NBSPEC = [sys.executable, "-m", "nbspec"]
ROWS = b"1,a\n2,a\n4,b\n6,b\n"
OTHER_ROWS = b"0,a\n3,a\n5,b\n9,b\n"
LARGE_CSV = b"x,y\n" + ROWS * 1_000_000


@pytest.fixture(autouse=True)
def working_directory(cli):
    Path("m.yaml").write_text("nbspec: 1\ntarget: y\nfeatures: {x: gaussian}\n")
    Path("d.csv").write_bytes(b"x,y\n" + ROWS)
    Path("more.csv").write_bytes(b"x,y\n" + OTHER_ROWS)
    Path("out.csv").write_text("old")
    cli("fit", "m.yaml", "d.csv")


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def start_process(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*NBSPEC, *arguments], **{**pipes, **options})


def write_stdin(process, content=LARGE_CSV):
    """Block until the process has read most of `content`, which shows that it has started."""
    process.stdin.write(content)
    process.stdin.flush()


@pytest.mark.parametrize(
    "command", [["fit", "m.yaml"], ["score", "m.yaml", "-o", "out.csv"]], ids=["fit", "score"]
)
@pytest.mark.parametrize("interruption", ["SIGKILL", "SIGTERM", "SIGINT", "a bad last row"])
def test_interrupted_run_leaves_files_unchanged(command, interruption):
    before = read_directory()
    with start_process(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        write_stdin(process)
        if interruption.startswith("SIG"):
            process.send_signal(getattr(signal, interruption))
        errors = process.communicate(b"" if interruption.startswith("SIG") else b"one,a\n")[1]
    after = read_directory()
    if interruption == "SIGKILL" and sys.platform != "linux":  # only Linux has unnamed temporary files
        after = {name: after[name] for name in before}
    assert process.returncode != 0
    assert b"Traceback" not in errors
    assert after == before


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "m.yaml", "d.csv", "more.csv"],
        ["score", "m.yaml", "d.csv", "-o", "out.csv"],
        ["score", "m.yaml", "d.csv", "-o", "out.parquet"],
    ],
)
def test_full_disk_leaves_files_unchanged(command):
    import resource

    before = read_directory()
    with start_process(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
    ) as process:
        errors = process.communicate()[1].decode()
    assert process.returncode == 1
    assert errors.endswith("cannot write: File too large; nothing was changed\n")
    assert read_directory() == before


@pytest.mark.parametrize("concurrent_rows", [OTHER_ROWS, LARGE_CSV[4:]], ids=["other rows", "the same rows"])
def test_concurrent_fits_cannot_lose_rows(cli, concurrent_rows):
    with start_process("fit", "m.yaml", "--update") as slow_process:
        write_stdin(slow_process)
        cli("fit", "m.yaml", "--update", input=b"x,y\n" + concurrent_rows)
        concurrent_result = Path("m.yaml").read_bytes()
        errors = slow_process.communicate()[1]
    assert slow_process.returncode == 1
    assert b"changed on disk" in errors
    assert Path("m.yaml").read_bytes() == concurrent_result


def test_spec_can_be_saved_repeatedly():
    spec = nbspec.load("m.yaml")
    for _ in range(2):
        spec = spec.update("d.csv", allow_repeats=True)
        spec.save("m.yaml")
    assert nbspec.load("m.yaml").fitted.rows.tolist() == [6, 6]


def test_conflicting_update_cannot_overwrite_saved_update():
    spec = nbspec.load("m.yaml")
    spec.update("more.csv").save("m.yaml")
    with pytest.raises(nbspec.NbspecError, match="changed on disk"):
        spec.update({"x": [1], "y": ["a"]}).save("m.yaml")


def test_write_back_keeps_the_mode_and_follows_a_link(cli):
    os.chmod("m.yaml", 0o640)
    os.symlink("m.yaml", "link.yaml")
    cli("fit", "link.yaml", "d.csv", "more.csv")
    assert Path("link.yaml").is_symlink()
    assert os.stat("m.yaml").st_mode & 0o777 == 0o640
    assert nbspec.load("m.yaml").fitted.rows.tolist() == [4, 4]


def test_unchanged_file_is_not_rewritten(cli):
    before = os.stat("m.yaml")
    assert "unchanged" in cli("fit", "m.yaml", "d.csv").stderr
    assert os.path.samestat(before, os.stat("m.yaml"))


@pytest.mark.parametrize("output", ["d.csv", "./link.csv", "hard.csv"])
def test_output_never_replaces_input(cli, output):
    os.symlink("d.csv", "link.csv")
    os.link("d.csv", "hard.csv")
    before = read_directory()
    assert "also an input" in cli("score", "m.yaml", "d.csv", "-o", output, status=1).stderr
    with open("d.csv") as data, start_process("score", "m.yaml", "-o", output, stdin=data) as process:
        assert b"also an input" in process.communicate()[1]
    assert read_directory() == before


def test_command_runs_with_closed_standard_streams():
    with start_process(
        "score", "m.yaml", "d.csv", "-o", "out.csv", preexec_fn=lambda: os.closerange(0, 3)
    ) as process:
        assert process.wait() == 0
    assert [line[0] for line in Path("out.csv").read_text().splitlines()] == list("paabb")


def test_broken_pipe_prints_no_error():
    Path("d.csv").write_bytes(LARGE_CSV)
    with start_process("score", "m.yaml", "d.csv") as process:
        assert process.stdout.readline() == b"prediction,p_a,p_b\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal):
    read_descriptor, write_descriptor = os.openpty() if terminal else os.pipe()
    code = "from nbspec.cli import progress, run_program; progress._DISPLAY_DELAY_SECONDS = 0; run_program()"
    subprocess.run(
        [sys.executable, "-c", code, "fit", "m.yaml", "d.csv"], stderr=write_descriptor, check=True
    )
    assert (b"100%" in os.read(read_descriptor, 10_000)) == terminal
    os.close(read_descriptor)
    os.close(write_descriptor)
