import shutil
from pathlib import Path

import pytest

import nbspec


@pytest.fixture
def yearly_files(cli, models):
    """Write the penguins spec as model.yaml, and its rows as all.csv and by year."""
    shutil.copy(models / "penguins.yaml", "model.yaml")
    header, *lines = Path(shutil.copy(models / "penguins.csv", "all.csv")).read_text().splitlines(True)
    for year in ("2007", "2008", "2009"):
        Path(f"{year}.csv").write_text(
            header + "".join(line for line in lines if line.strip().endswith(year))
        )


def test_check_passes_after_updates(cli, yearly_files):
    cli("fit", "model.yaml", "2009.csv")
    assert "on 344 rows in all" in cli("fit", "model.yaml", "2007.csv", "2008.csv", "--update").stderr
    assert cli("fit", "model.yaml", "all.csv", "--check").stdout == ""


def test_failed_check_prints_diff_and_writes_nothing(cli, yearly_files):
    before = Path("model.yaml").read_bytes()
    result = cli("fit", "model.yaml", "2007.csv", "--check", status=1)
    assert "152 -> 50" in result.stdout and "is not what this data gives" in result.stderr
    assert "152 -> 202" in cli("fit", "model.yaml", "2007.csv", "--check", "--update", status=1).stdout
    cli("fit", "model.yaml", "all.csv", "--check", "-o", "out.yaml", status=2)
    assert Path("model.yaml").read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.partition("fitted:")[0], "not fitted"),
        (
            lambda text: text.replace("  sex: cat", "  year: categorical\n  sex: cat"),
            '"year" was not in the fit',
        ),
        (lambda text: text.replace("  sex: categorical\n", ""), "but not the probabilities"),
    ],
)
def test_check_fails_if_file_would_change(cli, yearly_files, edit, message):
    Path("model.yaml").write_text(edit(Path("model.yaml").read_text()))
    assert message in cli("fit", "model.yaml", "all.csv", "--check", status=1).stdout


def test_merge_preserves_text_of_first_spec(cli, yearly_files):
    for name in ("2007.yaml", "2008.json", "2009.yaml"):
        cli("fit", "model.yaml", f"{name[:4]}.csv", "-o", name)
    cli("merge", "2007.yaml", "2008.json", "2009.yaml", "-o", "2007.yaml")
    cli("fit", "2007.yaml", "all.csv", "--check")
    assert len({Path(name).read_text().partition("fitted:")[0] for name in ("2007.yaml", "model.yaml")}) == 1


def test_merge_counts_base_once(cli, yearly_files):
    cli("fit", "model.yaml", "2007.csv")
    for year in (2008, 2009):
        cli("fit", "model.yaml", f"{year}.csv", "--update", "-o", f"{year}.yaml")
    merged = cli("merge", "2008.yaml", "2009.yaml", "--base", "model.yaml", "-o", "-").stdout
    assert nbspec.loads(merged).fitted.rows.tolist() == [152, 68, 124]
    cli("fit", "model.yaml", "2009.csv", "-o", "other.yaml")
    result = cli("merge", "2008.yaml", "other.yaml", "--base", "model.yaml", "-o", "out.yaml", status=1)
    assert "other.yaml was fitted from scratch on other rows than the base" in result.stderr
    assert not Path("out.yaml").exists()


def test_merge_reports_invalid_arguments(cli, yearly_files):
    cli("merge", "model.yaml", "-o", "out.yaml", status=2)
    assert "of 344 rows in all" in cli("merge", "model.yaml", "./model.yaml", "-o", "out.yaml").stderr
    Path("copy.yaml").write_text(
        Path("model.yaml").read_text().replace("mass_g: gaussian", "mass_g: lognormal")
    )
    result = cli("merge", "model.yaml", "copy.yaml", "-o", "out.yaml", status=1)
    assert result.stderr.startswith('copy.yaml:13:3: "body_mass_g": `type` is "lognormal" here')
