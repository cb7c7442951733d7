"""The page, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from hab_trainer import regrade
from hab_trainer.storage import read_jsonl, write_jsonl

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = '</pre><script>document.title="run"</script><img src="x.png"> {{ 7 * 7 }} $\\bad{$ &amp; 数学'

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


@pytest.fixture
def show():
    """Opens a file, and checks that it asks for nothing else and logs no error."""
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))

        def open_file(path):
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            return page

        yield open_file


def test_a_runs_page_shows_its_figures(show, finished_run):
    page, answers = show(finished_run / "report.html"), read_jsonl(finished_run / "data/answers.jsonl")
    hab = json.loads((finished_run / "report.json").read_text())["results"][2]
    assert hab["verdict"] in page.inner_text(".verdict")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True, True]
    assert f"HAB\t{hab['accuracy']:.1%}" in page.locator("table").first.inner_text()
    assert sum(map(int, page.locator("#confusion td").all_inner_texts())) == 5
    assert page.locator("#lost details").count() == sum(not row["correct"] for row in answers[10:])
    struck = page.locator("del").first
    assert struck.evaluate("node => getComputedStyle(node).textDecorationLine") == "line-through"
    assert struck.text_content().strip() in answers[0]["text"]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_users_and_models_text_stays_text(show, tmp_path):
    row = {"question": MARKUP, "answer": MARKUP, "depth": None, "num_tokens": 9, "finished": True}
    write_jsonl(
        tmp_path / "answers.jsonl",
        [{**row, "method": "bare", "text": MARKUP}, {**row, "method": MARKUP, "text": MARKUP * 2}],
    )
    regrade(tmp_path, tmp_path / "out", grader=lambda completion, answer: completion == answer)
    page = show(tmp_path / "out/report.html")
    page.click("#lost summary")
    assert page.locator("#lost pre").all_inner_texts() == [MARKUP, MARKUP * 2]
    assert (page.locator("script").count(), page.locator("img").count()) == (0, 2)
