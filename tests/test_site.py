"""The example site as the demo serves it, in Chromium. SQL on its database is the oracle."""

import re
import shutil
import sqlite3
import sys
from contextlib import closing
from html import unescape
from math import hypot
from typing import NamedTuple

import pytest

import run
from tests.manual import ROOT, user_environment
from tests.marks import needs_program, once
from tests.servers import wait_until
from tests.web import get, require_module, running

pytestmark = once
in_chromium = needs_program("chromium")

HOSTILE = "<script>alert(1)</script><img src=x>"
TIME = re.compile(r"\d\.\d\d ms from (Redis|memory://)$")


class Site(NamedTuple):
    port: int
    database: sqlite3.Connection

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def column(self, sql):
        return [row[0] for row in self.database.execute(sql)]

    def largest(self, where):
        order = "ORDER BY population DESC, id DESC"
        return self.column(f"SELECT name FROM places_place WHERE {where} {order}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    log = tmp_path_factory.mktemp("site") / "log"
    command = [sys.executable, *run.COMMANDS["demo"], "--serve", "--port=0", "--largest=3000"]

    def output():
        return log.read_text(encoding="utf-8", errors="replace")

    with running(command, log, cwd=ROOT, env=user_environment()) as demo:
        wait_until(lambda: demo.poll() is not None or "Ctrl-C" in output(), "the site", 120)
        assert demo.poll() is None, output()
        port = int(re.search(r"http://127.0.0.1:(\d+)", output())[1])
        with closing(sqlite3.connect(re.search("SQLite: (.+)", output())[1])) as database:
            with database:
                row = "(1, ?, 'FR', 7, 48.9, 2.4, '')"
                database.execute(f"INSERT INTO places_place VALUES {row}", [HOSTILE])
            wait_until(lambda: get(port, "/?near=1")[0] == 200, "the new place")
            yield Site(port, database)
    assert demo.returncode == 0
    assert "SQL answers" not in output()


@pytest.fixture(scope="module")
def browser():
    require_module("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def page(browser, site):
    """The front page. An error, a dialog or a request to another site fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(site.url) or faults.append(sent.url))
    page.goto(site.url)
    yield page
    page.close()
    assert faults == []


def names(page):
    return page.locator(".results .name")


def suggestions(page):
    return page.locator("[role=option] span")


@in_chromium
def test_type_and_pick_with_the_keyboard(page, expect, site):
    box = page.get_by_role("combobox")
    box.press_sequentially("SANTI")
    found = site.largest("' ' || name LIKE '% santi%'")[:8]
    expect(suggestions(page)).to_have_text(found)
    expect(page.get_by_role("status")).to_have_text(TIME)

    box.press("Escape")
    expect(page.get_by_role("listbox")).to_be_hidden()
    box.press("ArrowDown")
    expect(suggestions(page)).to_have_text(found)
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        box.press(key)
    expect(page.get_by_role("option", selected=True)).to_contain_text(found[1])
    box.press("Enter")
    expect(page.locator("h1")).to_contain_text(f"within 100 km of {found[1]}")


@in_chromium
def test_pick_with_the_mouse_and_see_the_neighbours_on_the_map(page, expect):
    page.get_by_role("combobox").press_sequentially("dussel")
    page.get_by_role("option", name="Düsseldorf").click()
    expect(names(page).first).to_have_text("Düsseldorf")
    expect(page.locator(".pin")).to_have_count(10)

    kms = [float(text.split()[0]) for text in page.locator(".distance").all_inner_texts()]
    assert kms == sorted(kms)
    boxes = [pin.bounding_box() for pin in page.locator(".pin circle").all()]
    centre, *_ = spots = [(b["x"] + b["width"] / 2, b["y"] + b["height"] / 2) for b in boxes[::-1]]
    pixels = [hypot(x - centre[0], y - centre[1]) for x, y in spots]
    assert pixels == pytest.approx([km * pixels[-1] / kms[-1] for km in kms], abs=1.5)
    x, y = spots[names(page).all_inner_texts().index("Essen")]
    assert x > centre[0] and y < centre[1]  # It is to the north-east.

    page.locator(".pin", has_text="Essen").click()
    expect(page.locator("h1")).to_contain_text("of Essen")


@in_chromium
def test_facet_range_and_page(page, expect, site):
    expect(names(page)).to_have_text(site.largest("true")[:10])
    brazil = site.largest("country = 'BR'")
    page.get_by_role("link", name=f"Brazil {len(brazil)}").click()
    expect(names(page)).to_have_text(brazil[:10])

    page.get_by_label("From").fill("300000")
    page.get_by_label("To", exact=True).fill("900000")
    page.get_by_role("button", name="Apply").click()
    middling = site.largest("country = 'BR' AND population BETWEEN 300000 AND 900000")
    expect(page.locator("h1")).to_have_text(f"{len(middling)} places")
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_text(middling[10:20])
    expect(page.locator(".time")).to_have_text([TIME] * 3)

    page.locator(".chip", has_text="Brazil").click()
    expect(names(page)).to_have_text(site.largest("population BETWEEN 300000 AND 900000")[:10])


@in_chromium
def test_a_misspelled_name_is_still_found(page, expect):
    page.get_by_role("combobox").fill("frankfrut")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["Frankfurt am Main"])
    page.locator(".chip", has_text="Spelled like").click()
    expect(names(page)).to_have_count(10)


@in_chromium
def test_markup_in_a_name_stays_text(page, expect, site):
    injected = page.locator("body script, img[src=x]")
    page.get_by_role("combobox").press_sequentially("<script>")
    expect(suggestions(page)).to_have_text([HOSTILE])
    expect(injected).to_have_count(0)
    page.get_by_role("option").click()
    expect(names(page).first).to_have_text(HOSTILE)
    expect(page.locator(".centre title")).to_have_text(HOSTILE)
    expect(injected).to_have_count(0)

    page.get_by_role("combobox").fill(f'">{HOSTILE}')
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_contain_text(f'">{HOSTILE}')
    expect(injected).to_have_count(0)


@in_chromium
def test_ip_lookup(page, expect):
    page.get_by_role("link", name="IP lookup").click()
    page.get_by_label("IP address").fill("2001:0::1")
    page.keyboard.press("Enter")
    expect(page.locator(".networks b")).to_have_text(["Teredo", "IETF protocol assignments"])
    expect(page.locator(".time")).to_have_text(TIME)


@in_chromium
def test_pages_fit_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("", "?near=1&min=0&country=FR", "ip/?address=2001:db8::1"):
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/?min=many", "Smallest population: Enter a whole number."),
        ("/?max=" + "9" * 30, "Largest population: Ensure this value is less than"),
        ("/?min=5&max=1", "Smallest population: It must not be above the largest, 1."),
        ("/?country=France", "Country: Use a country's two-letter code"),
        ("/?near=Paris", "Near: No place has that id."),
        ("/?near=" + "9" * 30, "Near: No place has that id."),
        ("/?near=1&km=0", "Distance: Ensure this value is greater than"),
        ("/?page=0", "Page: Ensure this value is greater than"),
        ("/?page=9999", "Page: The results end before that page."),
        ("/?q=a%00", "Search: Null characters are not allowed."),
        ("/suggest/?q=" + "a" * 61, "Search: Ensure this value has at most 60 characters"),
        ("/ip/?address=1.2.3", "Address: Enter a valid IPv4 or IPv6 address."),
        ("/backdrop.svg?lat=nan&lon=0&km=5", "Lat: Enter a number."),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_parameter_is_named(site, path, message):
    status, text = get(site.port, path)
    assert status == 400
    assert message in unescape(text)


@pytest.mark.parametrize("query", ["q=!!!", "q=%22", "q=%FF", "min=2000000000", "country=AQ"])
def test_a_query_that_finds_nothing_says_so(site, query):
    status, text = get(site.port, f"/?{query}")
    assert status == 200
    assert "No place matches" in text


def test_the_backdrop_has_a_dot_for_each_place(site):
    assert get(site.port, "/backdrop.svg")[1].count("h0") == len(site.largest("true"))


def test_the_makers_of_the_data_are_credited(site):
    text = get(site.port, "/")[1]
    assert all(maker in text for maker in ("GeoNames", "IANA", "IPFire"))
