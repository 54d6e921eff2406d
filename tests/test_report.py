import shutil

import numpy as np
import pytest

from priorsvm import PriorSVC, compare, make_scheme

HOSTILE = "</script><img src=x onerror=alert(1)>'\"&"


def test_the_page_in_a_browser(patients, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    X = patients[0].rename(columns={"age": HOSTILE})
    y = np.where(patients[1] == "ill", HOSTILE, "well")
    costs = make_scheme("utility", region=f"`{HOSTILE}` < 45", region_cost=5, fn_cost=3)
    result = compare(
        {HOSTILE: PriorSVC(costs, loss="logistic")}, X, y, pos_label=HOSTILE, cv=3, repeats=1
    )
    result.save_report(tmp_path / "report.html")

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        requests, faults = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto((tmp_path / "report.html").as_uri())

        def shown(field):
            return page.inner_text(f"[data-show={field}]")

        assert HOSTILE in page.inner_text("h1") and HOSTILE in page.inner_text("#statement")
        assert page.locator("img").count() == 0 and page.locator("#costs svg").count() == 6
        assert "25%" in page.inner_text("#thresholds") and shown("threshold") == "6.25%"
        stated = result.mistakes.loc[HOSTILE]
        assert (shown("misses"), shown("allAlarms")) == (
            f"{stated.misses.iloc[1]:.0f}",
            f"{stated.false_alarms.iloc[0]:.0f}",
        )
        page.locator("input").press("End")
        assert (shown("factor"), shown("threshold"), shown("misses")) == ("100", "0.332%", "0")
        assert len(requests) == 1 and not faults
