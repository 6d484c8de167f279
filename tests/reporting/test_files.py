"""The report's files are fit for a paper, and the folder holds only current ones."""

import os
import re
import shutil
import subprocess

import pytest

from scone_tf.reporting.items import Number, Table
from scone_tf.reporting.latex import latex
from tests.reporting.rows import call_report, noisy, row, table


def test_a_loss_has_a_minus_sign_and_one_seed_leaves_no_empty_column(tmp_path):
    rows = [row("A", noisy(50, 0), image_size=84), row("B", noisy(50, 0) - 2, image_size=84)]
    assert call_report(tmp_path, rows).status == 0
    page, tex = (
        (tmp_path / "out" / f).read_text() for f in ("report.html", "tables/differences.tex")
    )
    assert "−2.00" in page
    assert "$-$2.00" in tex
    assert "ver seeds" not in page + tex
    assert "Conv4 at 84 px" in page
    assert table(tmp_path, "differences")[0]["Over episodes"] == "-2"
    assert str(Number(-0.001, form="+.2f")) == "+0.00"


def test_models_that_differ_are_not_described_as_one(tmp_path):
    rows = [row("A", noisy(50, 0), image_size=84), row("B", noisy(50, 1), image_size=32)]
    assert call_report(tmp_path, rows).status == 0
    assert "All models use" not in (tmp_path / "out/report.html").read_text()
    assert [each["Image size"] for each in table(tmp_path, "models")] == ["84", "32"]


def test_a_new_report_removes_its_own_stale_files_and_no_others(tmp_path):
    rows = [row("A", noisy(50, 0)), row("B", noisy(50, 1))]
    assert call_report(tmp_path, rows).status == 0
    tables = tmp_path / "out/tables"
    (tables / "seeds.tex").write_text("The user's own.")
    (tables / "ranks.tex").write_text("Edited by the user.")
    assert call_report(tmp_path, rows[:1]).status == 0
    current = {f"{name}.{kind}" for name in ("accuracy", "models") for kind in ("csv", "tex")}
    assert set(os.listdir(tables)) == {*current, "seeds.tex", "ranks.tex"}
    (tmp_path / "out/.report_files.json").write_text('{"format": 1, "sha256": 7}')
    assert call_report(tmp_path, rows).status == 0


def large_table(rows, columns, label="Method"):
    header = ["Method", *(f"cifar100_small, 5-way {n}-shot" for n in range(columns))]
    cells = [
        [f"{label} {r}", *(Number(r + c / 100, 1.234, bold=c == 0) for c in range(columns))]
        for r in range(rows)
    ]
    return Table(f"large_{rows}_{columns}", "Large", "A note.", header, cells)


def test_a_split_table_keeps_each_figure_once_and_beside_its_label():
    lines = re.findall(r"(?m)^ +Method (\d+) & (.*)", latex(large_table(70, 12)))
    found = [
        (int(r), v) for r, line in lines for v in re.findall(r"\d+\.\d\d", line) if v != "1.23"
    ]
    expected = [(r, f"{r + c / 100:.2f}") for r in range(70) for c in range(12)]
    assert sorted(found) == sorted(expected)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_wide_and_long_tables_fit_the_page(tmp_path):
    tables = [large_table(120, 2), large_table(14, 12), large_table(2, 3, r"$\b{ & _%[*" * 12)]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "\n"
        + "".join(map(latex, tables))
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert not re.search("Overfull|Float too large", done.stdout)


def test_a_file_that_the_user_has_edited_is_kept_beside_the_new_one(tmp_path):
    rows, tables = [row("A", noisy(50, 0))], tmp_path / "out/tables"
    assert call_report(tmp_path, rows).status == 0
    generated = (tables / "accuracy.tex").read_text()
    for text in ("First edit.", "Second edit."):
        (tables / "accuracy.tex").write_text(text)
        assert "accuracy.edited" in call_report(tmp_path, rows).err
    assert call_report(tmp_path, [row("A", noisy(60, 0))]).status == 0
    kept = {path.name: path.read_text() for path in tmp_path.rglob("*edited*")}
    assert kept == {"accuracy.edited.tex": "First edit.", "accuracy.edited2.tex": "Second edit."}
    assert (tables / "accuracy.tex").read_text() not in (generated, "Second edit.")
