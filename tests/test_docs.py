import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore::plmstruct.PLMWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, capsys):
    exec("\n".join(blocks(page, "python")), {})
    pyplot.close("all")
    assert "Partially Linear Model Results" in capsys.readouterr().out


def test_readme_shows_the_examples_true_output(capsys):
    runpy.run_path(ROOT / "docs/examples/wage.py")
    assert blocks(PAGES[0], "text") == [capsys.readouterr().out]


def test_ci_runs_the_readmes_test_command():
    command = next(block for block in blocks(PAGES[0], "sh") if "pytest" in block)
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
