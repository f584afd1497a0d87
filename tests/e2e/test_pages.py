"""The pages in headless Chromium."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from subprocess import PIPE, STDOUT

import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from flame_common.data.schema import Category
from flame_common.model import load_model
from flame_server.output.pages import percent
from support.calculator import MAPPING, WEIGHTS, history_model
from support.commands import BIN
from support.federation import PATIENCE, consortium
from support.models import FEATURES, random_model
from support.pages import FORMULA, IMAGE, LEVEL, SCRIPT, STORED, hostile_run, wordy_run

PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
A4 = {"width": 688, "height": 1009}  # inside the margins
# Text that leaves its section or its chart's figure, spills from its cell, or needs scrolling.
CUT = """() => [...document.querySelectorAll("section :is(table, th, td, dd, li, text, .scroll)")]
  .filter(each => {
    const own = each.getBoundingClientRect();
    const room = each.closest("figure, .grid > *, section").getBoundingClientRect();
    const spills = each.tagName != "text" && each.scrollWidth > each.clientWidth + 1;
    return own.width && (spills || own.left < room.left - 1 || own.right > room.right + 1);
  }).map(each => each.textContent.trim().slice(0, 80))"""
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := next(found, None)):
        pytest.skip("Chromium is not installed")
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server", loopback_only]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    """It notes every request, and every error, warning and dialog."""
    with browser.new_context(viewport=DESK) as context:
        page = context.new_page()
        page.requested, page.complaints = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        page.on("dialog", lambda dialog: (page.complaints.append("dialog"), dialog.dismiss()))
        yield page


def open_dashboard(page, federation, *runs, **options):
    dashboard = federation.start("flame", "dashboard", *runs, "--listen=127.0.0.1:0", **options)
    dashboard.says("The dashboard is at")
    page.goto(url := re.search(r"http://\S+", dashboard.output)[0])
    return dashboard, url


def assert_fits(page):
    for size in (PHONE, DESK):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_the_dashboard_follows_a_live_run_and_shows_who_is_gone(page, tmp_path):
    def site(name):
        return page.locator("#sites tr", has_text=name)

    def round_shown():
        expect(progress).to_contain_text(
            pattern := re.compile(r"round ([1-9][\d,]*) of up to 9,000")
        )
        return pattern.search(progress.inner_text())[1]

    with consortium(tmp_path) as four:
        endless = "--set=trees={mode: federated, rounds: 9000, patience: 0}"
        quorum = "--set=federation={quorum: 3, wait: 600}"
        server = four.serve("--set=network.model=none", endless, quorum)
        server.says("is listening")
        dashboard, url = open_dashboard(page, four, "run")
        state, progress = page.locator("#state"), page.locator("#progress")
        north, east, south = four.clients(["north", "east", "south"])
        expect(state).to_have_text("waiting for sites")
        expect(site("north")).to_contain_text("connected")
        expect(site("west")).to_contain_text("awaited")
        expect(progress).to_contain_text("The study starts without west in 9 min")

        four.client("west")
        expect(progress).not_to_contain_text(f"round {round_shown()} of")
        # A round now lasts for as long as this site is frozen.
        psutil.Process(north.process.pid).suspend()
        expect(site("north")).to_contain_text("working for")
        expect(page.locator("#curves")).to_contain_text("Trees: validation macro-F1")
        expect(progress).to_contain_text("Time left")
        expect(site("east")).to_contain_text(re.compile(r"connected.*\d ms.*\d [kM]B", re.DOTALL))

        stuck_at = round_shown()
        east.process.kill()
        expect(site("east")).to_contain_text("gone", timeout=5000)
        expect(page.locator("#events")).to_contain_text("east disconnected")
        expect(site("south")).to_contain_text("connected")
        assert (state.inner_text(), round_shown()) == ("running", stuck_at)
        assert_fits(page)
        page.set_viewport_size(PHONE)
        site("east").locator("td").last.scroll_into_view_if_needed()
        expect(site("east").locator("th")).to_be_in_viewport(ratio=0.9)

        server.process.kill()
        south.process.kill()
        expect(state).to_have_text("coordinator lost")
        assert page.complaints == []
        assert all(address.startswith(url) for address in page.requested)

        dashboard.process.terminate()
        dashboard.ends(130)
        expect(page.locator("#offline")).to_be_visible()


def test_the_printed_address_asks_for_the_token_and_again_when_it_changes(page, tmp_path):
    token = "a-token-for-these-tests"

    def enter_token():
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("run")

    with consortium(tmp_path, sites=()) as nobody:
        env = os.environ | {"FLAME_DASHBOARD_TOKEN": token}
        _, url = open_dashboard(page, nobody, STORED, within=[], env=env)
        enter_token()
        page.goto(f"{url}?run=run")
        (cookie,) = page.context.cookies()
        page.context.add_cookies([cookie | {"value": "the-token-before-a-restart"}])
        expect(page.locator("#refused")).to_be_visible()
        expect(page.locator("#offline")).to_be_hidden()
        page.get_by_role("link", name="Enter the new token").click()
        enter_token()
        assert page.url == f"{url}?run=run"


def test_the_report_opens_offline_prints_and_keeps_users_text_as_text(page, tmp_path_factory):
    report = hostile_run(tmp_path_factory.getbasetemp()).folder / "report.html"
    page.context.set_offline(True)
    page.goto(report.as_uri())
    assert page.locator("h1").inner_text() == SCRIPT
    for section, texts in {
        "finding": [IMAGE],
        "classes": [SCRIPT, FORMULA],
        "curves .legend": [SCRIPT],
        "sites svg": [SCRIPT, FORMULA, IMAGE],
        "subgroups table": [SCRIPT, FORMULA, LEVEL],
        "subgroups svg": [FORMULA, "7*7 }} 女"],
        "features svg": [SCRIPT, FORMULA],
        "card": [SCRIPT, FORMULA, IMAGE],
    }.items():
        shown = page.locator(f"#{section}").first.text_content()
        assert [text for text in texts if text not in shown] == [], section
    assert page.locator("script, img, link[rel=stylesheet]").count() == 0
    assert page.locator("svg").count() >= 13
    assert_fits(page)
    assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 15
    assert (page.requested, page.complaints) == ([report.as_uri()], [])


@pytest.mark.parametrize("n_classes", [2, 5, pytest.param(14, marks=pytest.mark.slow)])
def test_long_names_are_cut_neither_on_a_screen_nor_on_paper(page, tmp_path, n_classes):
    page.goto((wordy_run(tmp_path, n_classes).folder / "report.html").as_uri())
    assert_fits(page)
    assert page.evaluate(CUT) == []
    labels = "".join(page.locator("#features svg").text_content().split())
    assert "volume_L_adjusted" in labels and "volume_R_adjusted" in labels
    assert "Field_7" not in page.locator("#cohort").inner_text()

    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    assert page.evaluate(CUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= A4["width"]
    assert "Field_7" in page.locator("#cohort").inner_text()


def test_the_dashboard_overlays_runs_and_keeps_users_text_as_text(page, tmp_path, tmp_path_factory):
    shutil.copytree(hostile_run(tmp_path_factory.getbasetemp()).folder, tmp_path / IMAGE)
    with consortium(tmp_path, sites=()) as nobody:
        open_dashboard(page, nobody, STORED, IMAGE)
        assert page.locator(".legend").first.locator("li").all_inner_texts() == ["run", IMAGE]
        page.get_by_role("link", name=IMAGE).click()
        expect(page.locator("h1")).to_have_text(IMAGE)
        for _ in range(2):  # the first has been put in the page by the time of the second
            with page.expect_response("**/live?*"):
                pass
        names = page.locator("#sites table").first.locator("tbody th").all_inner_texts()
        assert sorted(names) == sorted([SCRIPT, FORMULA, IMAGE])
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert_fits(page)
        page.set_viewport_size(PHONE)
        boxes = [score.bounding_box() for score in page.locator("#runs .score b").all()]
        assert [box["x"] + box["width"] <= PHONE["width"] for box in boxes] == [True, True]
        page.get_by_role("link", name="Open the report").click()
        expect(page.locator("h1")).to_have_text(SCRIPT)
        assert page.complaints == []


@contextmanager
def calculator(page, folder):
    command = [BIN / "flame", "calculator", folder, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as process:
        try:
            page.goto(url := re.search(r"http://\S+", process.stdout.readline())[0])
            yield
        finally:
            process.terminate()
        assert process.stdout.read().split() == ["Stopped."]
    assert all(address.startswith(url) and "?" not in address for address in page.requested)


def test_the_calculator_works_by_keyboard_and_keeps_markup_as_text(page, tmp_path):
    marked = Category(name=SCRIPT, levels=(IMAGE, LEVEL), mode=LEVEL, shares=(0.5, 0.5))
    random_model((*FEATURES, marked), (FORMULA, SCRIPT), WEIGHTS).save(tmp_path)
    (tmp_path / "mapping.yaml").write_text(MAPPING)
    patient = {"Alter": 0.5, "Raucher": 2, "stroke": 1, "score": 40, SCRIPT: IMAGE}
    risk = load_model(tmp_path).predict_proba(pd.DataFrame([patient]))[0, 1]
    with calculator(page, tmp_path):
        expect(page.get_by_text("For research only")).to_be_visible()
        for keys in ("0,5", "2", "1", "40", "<"):
            page.keyboard.press("Tab")
            page.keyboard.type(keys)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#risk")).to_have_text(percent(risk))
        expect(page.locator("#reasons")).to_contain_text(f"{SCRIPT} = {IMAGE}")
        expect(page.locator("#warnings")).to_contain_text("score is out of the training range")
        assert_fits(page)
        assert not page.complaints

        page.set_viewport_size(PHONE)
        page.get_by_label("Alter").fill(IMAGE)
        expect(page.locator("#risk")).to_have_count(0)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(IMAGE)
        expect(page.get_by_role("alert")).to_be_in_viewport()
        assert page.locator("img").count() == 0
        page.reload()
        expect(page.get_by_label("Alter")).to_have_value("")
    page.get_by_role("button", name="Calculate").click()
    expect(page.get_by_role("alert")).to_contain_text("not answering")


def test_the_calculator_takes_a_history_of_visits(page, tmp_path):
    (model := history_model()).save(tmp_path)
    visits = pd.DataFrame({"id": "a", "year": [0, 2], "score": [1, -1], "smoker": None})
    with calculator(page, tmp_path):
        page.get_by_label("year").focus()
        for at, (year, score) in enumerate([("0", "1"), ("1", "5"), ("2", "-1")]):
            if at:
                page.get_by_role("button", name="Add a visit").press("Enter")
            page.keyboard.type(year)
            page.keyboard.press("Tab")
            page.keyboard.type(score)
        page.get_by_role("button", name="Remove this visit").nth(1).click()
        page.keyboard.press("Enter")
        expect(page.locator("#risk")).to_have_text(percent(model.predict_proba(visits)[0, 1]))
        expect(page.locator("#reasons")).to_contain_text("score = -1 (-2 since the first visit)")
        assert_fits(page)
        page.get_by_role("button", name="Clear").click()
        expect(page.locator("fieldset")).to_have_count(1)
