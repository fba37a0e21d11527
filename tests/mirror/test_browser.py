"""The real MLflow UI, in headless Chromium."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.study.helpers import search
from tuner.mirror.place import run_link
from tuner.mirror.server import free_port

pytestmark = pytest.mark.slow

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def test_our_link_leads_to_the_trials_their_comparison_and_the_report(mlflow_store):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from tuner.report import write_report

    study = search(name="bowl", store=mlflow_store, sampler="random")
    study.attach(write_report(study))
    ranked = sorted(study.trials, key=lambda trial: trial.value)
    command = [sys.executable, "-m", "tuner", "ui", "--port", str(free_port())]
    ui = subprocess.Popen(command, cwd=mlflow_store, stdout=subprocess.PIPE, text=True)
    try:
        link = ui.stdout.readline().strip()
        assert link.partition("#")[2] == study.link.partition("#")[2]
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=chromium, args=[ONLY_LOOPBACK])
            page = browser.new_page(viewport={"width": 1500, "height": 900})
            page.set_default_timeout(120_000)

            page.goto(link)
            page.get_by_role("link", name="bowl: best").wait_for()
            playwright.expect(page.get_by_role("link", name=" loss ")).to_have_text(
                [
                    f"{t.number:03d} loss {t.value:.5g}" + " (best)" * (t is ranked[0])
                    for t in ranked
                ],
                timeout=120_000,
            )

            for box in page.locator(".ag-selection-checkbox:visible").all()[:3]:
                box.click()
            page.get_by_role("button", name="Compare").click()
            page.get_by_text("Parallel Coordinates Plot").wait_for()
            page.locator(".y-axis .axis-title", has_text=re.compile("^x$")).wait_for()

            page.go_back()
            page.get_by_role("link", name="bowl: best").click()
            page.get_by_text(study.answer.sentences[0]).first.wait_for()
            assert re.search(r"/runs/\w+", page.url)[0] in run_link(study.folder)
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("report.html").first.click()
            report = page.frame_locator("iframe").first
            assert "bowl" in report.get_by_role("heading").first.inner_text()
    finally:
        ui.kill()
        ui.communicate()
