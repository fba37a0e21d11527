import shutil

import pytest

from tests.report.studies import HOSTILE, study_of, verdict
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
