import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import phasejax as pj

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_print_numbers(page, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed) and "nan" not in printed


@pytest.mark.parametrize("line", ["coherent.py", "incoherent.py", "design_mask.py --steps 4 --size 12 --budgets 10"])
def test_examples_draw_their_figures(line, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", line.split())
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]))
    assert Path(sys.argv[0]).with_suffix(".png").exists() and "nan" not in capsys.readouterr().out


def test_the_own_optics_example_trains_and_scores(monkeypatch, capsys):
    np.save("images.npy", pj.sample("photograph").reshape(2, 128, 256))
    monkeypatch.setattr(
        sys, "argv", ["own_optics.py", "incoherent", "images.npy", "images.npy", "run", "--passes", "1"]
    )
    runpy.run_path(str(ROOT / "examples" / "own_optics.py"))
    scores = [float(score) for score in re.findall(r"([\d.]+) dB", capsys.readouterr().out)]
    assert len(scores) == 2 and min(scores) > 20


def test_the_api_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text() == runpy.run_path(str(ROOT / "docs" / "build_api.py"))["render"]()
