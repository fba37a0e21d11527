import shutil
from pathlib import Path

import pytest

import tuner
from tests.cli.running import tuner as command
from tests.report.studies import HOSTILE, dated_study, study_of, verdict
from tuner.report import write_report

pytestmark = pytest.mark.slow

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def test_the_report_loads_offline_with_no_error_and_fits_a_phone(tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    # Enough trials that their dots become a bitmap, which the page's policy must let in.
    study = study_of([*range(800), ValueError(HOSTILE[0])], name=HOSTILE[0])
    study.conclude(verdict(HOSTILE[0]))
    address = write_report(study, tmp_path / "report.html").as_uri()
    requests, complaints = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda happened: complaints.append(str(happened)))
        page.goto(address)
        assert page.inner_text("h1") == HOSTILE[0]
        assert page.locator("svg image").count() > 0
        heights = [svg.bounding_box()["height"] for svg in page.locator("svg").all()]
        assert len(heights) == 7 and min(heights) > 100
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []


CUT_OFF = """() => [...document.querySelectorAll("article *:not(svg *)")]
    .filter(e => e.checkVisibility() && (e.getBoundingClientRect().right > innerWidth
        || (e.matches("div, td, pre") && e.scrollWidth > e.clientWidth + 1)))
    .map(e => e.outerHTML.slice(0, 100))"""
BROKEN_WORDS = """() => [...document.querySelectorAll("td")].filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell.querySelector("a") ?? cell);
    const lines = new Set([...range.getClientRects()].map(box => box.y));
    return /^[a-z]{2,8}$/.test(cell.innerText) && lines.size > 1;
}).map(cell => cell.innerText)"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")]
    .filter(e => e.closest("svg").checkVisibility())
    .map(e => parseFloat(getComputedStyle(e).fontSize) * e.closest("svg").getScreenCTM().a))"""


def test_every_kind_of_page_is_readable_with_no_sideways_scrolling(tmp_path, monkeypatch):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    monkeypatch.chdir(tmp_path)
    dated_study()
    lines = Path("load.csv").read_text().splitlines()[1:]
    Path("two.csv").write_text(
        "time,load,a_service_with_a_long_name\n" + ",250\n".join([*lines, ""])
    )
    capacity = 'kind = "capacity"\nunit_capacity = 10.0\nmax_shortfall_rate = 0.05'
    for name, keys in {
        "tracking": 'kind = "tracking"\ntrace = "load.csv"\nswitching_cost = 2e6',
        "capacity": f'{capacity}\ntrace = "load.csv"',
        "constrained": 'kind = "online-lp"\nrounds = 50',
        "fleet": f'{capacity}\ntrace = "two.csv"',
    }.items():
        Path(f"{name}.toml").write_text(f"trials = 4\n[problem]\n{keys}\n# {'long ' * 30}")
        command("run", f"{name}.toml", *["--each"] * (name == "fleet"))
    space = {f"a_long_name_for_parameter_{at}": tuner.Real(0, 1) for at in range(14)}
    write_report(study_of([3, 1, 2, ValueError("x" * 500)], space), "mlruns/report.html")
    reports = list(tmp_path.rglob("report.html"))
    kinds = '[algorithm]\nkind = ["mpc", "reactive", "quantile"]'
    Path("board.toml").write_text(f'trials = 2\n[problem]\n{capacity}\ntrace = "load.csv"\n{kinds}')
    reports.append(Path(command("compare", "board.toml", "--seeds", 1, "--json").json["report"]))
    assert len(reports) == 6
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context(offline=True).new_page()
        for report in reports:
            page.goto(report.as_uri())
            page.evaluate("document.querySelector('details')?.setAttribute('open', '')")
            for width in (390, 1200):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(CUT_OFF) == [], (report, width)
                assert page.evaluate(BROKEN_WORDS) == [], (report, width)
                assert page.evaluate(SMALLEST_TEXT) >= 8, (report, width)
        browser.close()
