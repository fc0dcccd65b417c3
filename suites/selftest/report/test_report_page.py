"""report.html, as a browser shows it."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest

from opconform._spec.heat_map import heat_map

HOSTILE = "</pre><img src=x onerror=alert(1)><script>document.title='hacked'</script>\"'&amp;"
PLUGIN = f"""
import numpy as np
import opconform
from opconform import Backend, Implementation, Input, Operator, Unsupported

HOSTILE = {HOSTILE!r}

class Numpy(opconform.Adapter):
    def prepare(self, call, op, case):
        return lambda case: [call(case["x"])]

def last_column_is_wrong(x):
    result = -x
    result[:, -1] += 1
    return result

opconform.register(
    Operator("negate", inputs=[Input("x")], reference=np.negative, dtypes=["float32", "float64"],
             generator=lambda draw: {{"x": draw.noise(3, 5)}} if not draw.corner(HOSTILE)
             else {{"x": np.ones((3, 5))}}),
    Backend("right", Numpy(), ["right"]),
    Backend(HOSTILE, Numpy(), ["wrong"]),
    Implementation("right", "negate", np.negative),
    Implementation("wrong", "negate", last_column_is_wrong),
    Unsupported("right", "negate", HOSTILE, dtypes=["float64"]),
)
"""
# The page allows no script, so this one looks at it from outside.
PROBE = """<iframe src="out/report.html" width="1200"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const shown = (selector) => all(selector).map((element) => element.innerText.trim());
  const closed = all(".cell").map((cell) => cell.checkVisibility());
  all("#matrix a").at(-1).click();
  setTimeout(() => document.querySelector("pre").textContent = JSON.stringify({
    title: page.title, closed,
    opened: all(".cell").map((cell) => cell.checkVisibility()),
    foreign: all("script, img, link, [src], [href]:not([href^='#'], [href^='failures/'])").length,
    headings: shown("#matrix th"), matrix: shown("#matrix td"), cell: shown(".cell").at(-1),
    target: all("#matrix a")[0].hash, first: "#" + all(".failure")[0].id,
    files: all(".files a").map((link) => link.getAttribute("href")), commands: shown(".command"),
    failure: shown(".failure pre")[0], environment: shown("#environment")[0],
    heat: [...all(".heat")[0].rows].map((row) => [...row.querySelectorAll("td")].map(
      (cell) => frames[0].getComputedStyle(cell).backgroundColor)),
  }), 500);
};
</script>"""


@pytest.fixture
def browser(tmp_path):
    program = shutil.which("chromium")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", "--virtual-time-budget=5000", "--dump-dom"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]

    def dom(page):
        command = [program, *flags, page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=300).stdout

    return dom


def test_the_page_shows_the_run_and_keeps_names_as_text(browser, cli, tmp_path, read_results):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    run = cli(
        *("run", "negate", "--plugin", "plugin", "--backend", "right", "--backend", HOSTILE),
        *("--check", "values", "--profile", "quick", "--seed", 4711, "--report", "out"),
    )
    assert run.returncode == 1, run.stdout + run.stderr
    failed = read_results(tmp_path / "out")[0]
    assert (tmp_path / "out" / "failures" / failed["failure"]["file"]).is_file()
    (tmp_path / "probe.html").write_text(PROBE)
    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", browser(tmp_path / "probe.html"))[1]))

    assert (seen["title"], seen["foreign"]) == ("opconform report", 0)
    assert seen["headings"] == ["", HOSTILE, "right", "negate"]
    assert seen["matrix"] == ["failed 22", "passed 11"]
    assert (seen["closed"], seen["opened"]) == ([False, False], [False, True])
    assert f"Corners reached: {HOSTILE}" in seen["cell"]
    assert re.search(rf"unsupported\s+{re.escape(HOSTILE)}", seen["cell"])
    assert seen["failure"] == failed["failure"]["message"]
    assert seen["target"] == seen["first"]
    assert seen["files"][0] == f"failures/{failed['failure']['file']}"
    assert f"replay: {seen['commands'][0]}" in failed["message"]
    assert f"replay {seen['files'][0]} " in seen["commands"][1]
    assert re.search(r"seed\s+4711", seen["environment"])
    assert "device" in seen["environment"]
    assert f"numpy {np.__version__}" in seen["environment"]
    colours = np.array(seen["heat"])
    assert colours.shape == (3, 5)
    assert len({*colours[:, :-1].flat}) == 1
    assert colours[0, 0] not in colours[:, -1]


def test_a_large_heat_map_keeps_a_single_wrong_element():
    shares = np.zeros((2, 100, 130))
    shares[1, 99, 129] = np.inf
    record = json.loads(json.dumps(heat_map("output", shares), allow_nan=False))
    assert record["block"] == [5, 3]
    assert np.argwhere(record["shares"]).tolist() == [[39, 43]]
    assert heat_map("output", np.array(2.0))["shares"] == [[2.0]]
