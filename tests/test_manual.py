"""The manual's Python and shell examples run, in the order of their page, and its links lead somewhere.

Words after a fence's language, which readers do not see, say how: `skip`, `background` or `file=NAME`.
"""

import contextlib
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import manual_settings
import pytest
from manual_settings import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w+)(.*)\n((?s:.*?))^```$", re.MULTILINE)
# Tests have no network, and must not start themselves. So pip only makes a new environment see the one under test,
# the alias comes without its companions, and make only plans its work.
SHELL = """
set -euo pipefail
headrace() {
    if [ "$1" = alias ]; then set -- "$@" --no-deps; fi
    python -m headrace "$@"
}
make() { command make --dry-run -C "$CHECKOUT" "$@"; }
pip() {
    for folder in ${VIRTUAL_ENV:+"$VIRTUAL_ENV"/lib/*/site-packages}; do
        echo "import os, site; site.addsitedir(os.environ['PACKAGES'])" >"$folder/under_test.pth"
    done
}
"""
PROGRAMS = ("aarch64-linux-gnu-gcc", "cc", "make", "pkg-config")


def examples(page):
    """The language, marks and text of each block that takes part."""
    blocks = [(language, marks.split(), text) for language, marks, text in FENCE.findall(page.read_text())]
    return [block for block in blocks if "skip" not in block[1] and (block[0] in ("python", "sh") or block[1])]


def script_of(page):
    """Writes the page's files into the current folder, and gives the commands that run its examples."""
    setting = getattr(manual_settings, page.stem.lower().replace("-", "_"), lambda: None)
    names, commands = setting() or manual_settings.IMPORTS, []
    for number, (language, marks, text) in enumerate(examples(page)):
        if marks and marks[0].startswith("file="):
            Path(marks[0].removeprefix("file=")).write_text(text)
        elif language == "python":
            Path(f"example_{number}.py").write_text(f"{names}\n{text}")
            commands.append(f"python example_{number}.py" + " &" * ("background" in marks))
        else:
            commands.append(text)
    return "\n".join(commands)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = script_of(page)
    if missing := [name for name in PROGRAMS if f"{name} " in script and not shutil.which(name)]:
        pytest.skip(f"needs {missing}")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "HOME": str(tmp_path),
        "VIRTUAL_ENV": "",
        "CHECKOUT": str(ROOT),
        "PACKAGES": sysconfig.get_path("purelib"),
    }
    with open("output", "w") as log:
        shell = subprocess.Popen(
            ["bash", "-c", SHELL + script], env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        assert shell.wait() == 0, Path("output").read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # what the page left in the background


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_skipped_examples_parse(page):
    for language, _, text in FENCE.findall(page.read_text()):
        if language == "python":
            compile(text, page.name, "exec")
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_chart_draws_geometric_means_from_equal_speed():
    drawing = runpy.run_path(str(ROOT / "benchmarks/chart.py"))
    ratios = [("a & b", 2), ("a & b", 8), ("slow", 0.5)]
    rows = [{"group": group, "held_out": False, "ratios": {"steady": ratio}} for group, ratio in ratios]
    picture = ElementTree.fromstring(drawing["chart"](drawing["mean_ratios"](rows)))
    _, fast, slow = ([float(bar.get(key)) for key in ("x", "width")] for bar in picture.findall("{*}rect"))
    assert [sum(slow), 2 * slow[1]] == pytest.approx(fast, abs=0.2)
    assert {"A & b", "4.0", "0.5"} <= set(picture.itertext())
