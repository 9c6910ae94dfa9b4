"""The example site as the demo serves it, in Chromium. SQL on its database is the oracle."""

import json
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from html import unescape
from itertools import combinations
from math import dist
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

import run
from tests.support.manual import ROOT, user_environment
from tests.support.marks import needs_program, once, slow
from tests.support.servers import wait_until
from tests.support.web import get, require_module, running

pytestmark = [slow, once]
in_chromium = needs_program("chromium")

HOSTILE = "<script>alert(1)</script><img src=x>"
TIME = re.compile(r"\d\.\d\d ms from (Redis|memory://)$")


class Site(NamedTuple):
    port: int
    database: sqlite3.Connection
    redis_url: str
    log: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def column(self, sql):
        return [row[0] for row in self.database.execute(sql)]

    def largest(self, where):
        order = "ORDER BY population DESC, id DESC"
        return self.column(f"SELECT name FROM places_place WHERE {where} {order}")

    def count(self, where):
        return f"{len(self.largest(where)):,}"


@contextmanager
def serving(log):
    # Enough places for names to have rivals, and too many for SQL to search in an outage.
    command = [sys.executable, *run.COMMANDS["demo"], "--serve", "--port=0", "--largest=10500"]

    def output():
        return log.read_text(encoding="utf-8", errors="replace")

    with running(command, log, cwd=ROOT, env=user_environment()) as demo:
        wait_until(lambda: demo.poll() is not None or "Ctrl-C" in output(), "the site", 120)
        assert demo.poll() is None, output()
        port = int(re.search(r"http://127.0.0.1:(\d+)", output())[1])
        with closing(sqlite3.connect(re.search("SQLite: (.+)", output())[1])) as database:
            with database:
                row = "(1, ?, 'FR', 7, 48.9, 2.4, '', 'Europe', 'France')"
                database.execute(f"INSERT INTO places_place VALUES {row}", [HOSTILE])
            wait_until(lambda: get(port, "/?near=1")[0] == 200, "the new place")
            yield Site(port, database, re.search(r"\w+://[\d.:/]*", output())[0], log)
    assert demo.returncode == 0


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """Gives one demo to every test. After `cache_clear()`, the next test gets a new one."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(serving(tmp_path_factory.mktemp("site") / "log")))


@pytest.fixture
def site(shared_site):
    """A query that SQL answers fails the test, unless the test has given up its demo."""
    site = shared_site()
    yield site
    assert not shared_site.cache_info().currsize or b"SQL answers" not in site.log.read_bytes()


@pytest.fixture(scope="module")
def browser():
    require_module("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # With no graphics card, Chromium would spend much of its time imitating one.
        arguments = ["--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=arguments,
            ignore_default_args=["--disable-back-forward-cache"],  # Visitors have it on.
        )


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, site):
    """An error, a dialog or a request to another site fails the test."""
    faults = []

    def logged(line):
        # Chromium logs every refusal, and the tests that ask for one look at its page.
        if line.type == "error" and not re.search("status of (400|404|503)", line.text):
            faults.append(line.text)

    def answered(response):
        if response.status >= 400 and response.request.resource_type not in ("document", "fetch"):
            faults.append(response.url)

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": logged,
        "response": answered,
        "request": lambda sent: sent.url.startswith(site.url) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def names(page):
    return page.locator(".results .name")


def suggestions(page):
    return page.locator("[role=option] span")


def search(page, text):
    page.get_by_role("combobox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def apply(page, boxes):
    for label, text in boxes.items():
        page.get_by_label(label, exact=True).fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def boxes(locator):
    return locator.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def go_back(page):
    """A page from the back/forward cache fires no load event, for which Playwright would wait."""
    page.evaluate("history.back()")
    wait_until(lambda: was_restored(page), "the page from the back/forward cache")


def watch_for_restoring(page):
    page.evaluate("addEventListener('pageshow', event => window.restored = event.persisted)")


def was_restored(page):
    from playwright.sync_api import Error

    with suppress(Error):  # The script may run just as the page is left.
        return page.evaluate("window.restored")


class Listing(NamedTuple):
    """What a page of places shows, read without a browser."""

    status: int
    text: str
    total: int
    places: list[tuple[str, str]]  # Each one's name and region.
    counts: dict[str, int]  # For each link, the number of places that it promises.
    meant: list[str]


def listing(site, path="/", **parameters):
    status, html = get(site.port, f"{path}?{urlencode(parameters, True)}" if parameters else path)
    text = unescape(html)
    total = re.search(r"<h1>\s*([\d,]+) place", text)[1]
    places = re.findall(r'class="name">(.*?)</span> <small>(.*?)</small>', text)
    links = re.findall(r'<a [^>]*?href="([^"]*)"(?:[^>]*|>[^<]*): ([\d,]+) places?["<]', text)
    counts = {url: int(count.replace(",", "")) for url, count in links}
    meant = re.findall(r"Did you mean <a .*?>(.*?)</a>", text)
    return Listing(status, text, int(total.replace(",", "")), places, counts, meant)


def centres(locator):
    return [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes(locator)]


@in_chromium
def test_type_and_pick_with_the_keyboard(page, expect, site):
    page.goto(site.url)
    box = page.get_by_role("combobox")
    box.press_sequentially("KATOW")
    expect(suggestions(page).first).to_have_text("Katowice")
    box.fill("SANTIAGO")
    expect(suggestions(page)).to_have_text([re.compile("Santiago")] * 8)
    expect(page.get_by_role("status")).to_have_text(TIME)
    found = suggestions(page).all_inner_texts()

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
def test_pick_with_the_mouse_and_see_the_neighbours_on_the_map(page, expect, site):
    page.goto(site.url)
    page.get_by_role("combobox").fill("dussel")
    with page.expect_navigation():
        page.get_by_role("option", name="Düsseldorf").click()
    expect(names(page).first).to_have_text("Düsseldorf")
    expect(page.locator(".pin")).to_have_count(10)

    kms = [float(text.split()[0]) for text in page.locator(".distance").all_inner_texts()]
    assert kms == sorted(kms)
    centre, *_ = spots = centres(page.locator(".spot"))
    pixels = [dist(spot, centre) for spot in spots]
    assert pixels == pytest.approx([km * pixels[-1] / kms[-1] for km in kms], abs=1.5)
    x, y = spots[names(page).all_inner_texts().index("Ratingen")]
    assert x > centre[0] and y < centre[1]  # It is to the north-east.


@in_chromium
def test_facet_range_and_page(page, expect, site):
    page.goto(site.url)
    expect(names(page)).to_have_text(site.largest("true")[:10])
    brazil = site.largest("country = 'BR'")
    page.get_by_role("link", name=f"Only Brazil: {len(brazil)} places").click()
    expect(names(page)).to_have_text(brazil[:10])

    apply(page, {"From": "300000", "To": "900000"})
    middling = site.largest("country = 'BR' AND population BETWEEN 300000 AND 900000")
    expect(page.locator("h1")).to_have_text(f"{len(middling)} places")
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_text(middling[10:20])
    expect(page.locator(".time")).to_have_text([TIME] * 2)

    page.locator(".chip", has_text="Brazil").click()
    expect(names(page)).to_have_text(site.largest("population BETWEEN 300000 AND 900000")[:10])


@in_chromium
def test_several_choices_with_counts_that_ignore_their_own(page, expect, site):
    def choose(label, where):
        row = page.locator(".facets li", has_text=label)
        expect(row.locator(".count")).to_have_text(site.count(where))
        with page.expect_navigation():
            row.locator(".toggle").click()

    page.goto(site.url + "?continent=Europe")
    choose("South America", "continent = 'South America'")
    both = "continent IN ('Europe', 'South America')"
    expect(page.locator("h1")).to_have_text(f"{site.count(both)} places")
    choose("Brazil", "country = 'BR'")
    choose("Germany", "country = 'DE'")
    expect(names(page)).to_have_text(site.largest("country IN ('BR', 'DE')")[:10])
    choose("Europe", "country = 'DE'")
    expect(names(page)).to_have_text(site.largest("country = 'BR'")[:10])
    germany = page.locator(".facets li", has_text="Germany")
    expect(germany.locator(".count")).to_have_text("0")
    expect(germany.locator(".toggle")).to_have_attribute("aria-current", "true")


@in_chromium
def test_the_histogram_shows_and_chooses_ranges(page, expect, site):
    page.goto(site.url + "?country=JP")
    spans = (30_000, 99_999), (100_000, 299_999), (300_000, 999_999), (1_000_000, 10**9)
    rows = [
        site.largest("country = 'JP' AND population BETWEEN {} AND {}".format(*s)) for s in spans
    ]
    counts = [0, 0, 0, *map(len, rows)]
    bar = page.get_by_role("link", name=f"300,000 to 999,999: {len(rows[2])} places")
    with page.expect_navigation():
        bar.click()
    expect(names(page)).to_have_text(rows[2][:10])
    expect(page.locator(".histogram [aria-current]")).to_have_count(1)
    heights = [box["height"] for box in boxes(page.locator(".histogram svg"))]
    assert heights == pytest.approx([n / max(counts) * max(heights) for n in counts], abs=2)
    page.get_by_role("link", name="Any size").click()
    expect(page.locator(".chip")).to_have_text(["Japan"])


@in_chromium
def test_names_are_in_human_order(page, expect, site):
    page.goto(site.url + "?country=TR&min=1000000")
    page.get_by_role("link", name="A to Z").click()
    found = site.largest("country = 'TR' AND population >= 1000000")
    found.sort(key=lambda name: unicodedata.normalize("NFD", name).encode("ascii", "ignore"))
    assert found[:10] != sorted(found)[:10]
    expect(names(page)).to_have_text(found[:10])


@in_chromium
def test_a_mistake_keeps_the_form_and_leaves_a_way_on(page, expect, site):
    page.goto(site.url + "?country=DE")
    apply(page, {"From": "500000", "To": "1000"})
    box = page.get_by_label("To", exact=True)
    expect(box).to_have_value("1000")
    expect(box).to_have_accessible_description(re.compile("at least 500,000"))
    expect(names(page)).to_have_text(site.largest("country = 'DE' AND population >= 500000")[:10])
    page.get_by_role("link", name="Start again").click()
    expect(page).to_have_url(site.url)

    page.goto(site.url + "?country=DE&page=999")
    german = site.largest("country = 'DE'")
    last = (len(german) - 1) // 10
    expect(page.get_by_role("alert")).to_contain_text(f"The results end on page {last + 1}")
    expect(names(page)).to_have_text(german[last * 10 :])


@in_chromium
def test_back_shows_the_page_as_it_came(browser, site):
    # Playwright loses track of a tab whose page came from the cache, so no other test shares it.
    with browser.new_page() as page:
        page.goto(site.url + "?near=1&min=100000&km=200")
        watch_for_restoring(page)
        page.get_by_label("Within km").fill("900")
        page.get_by_role("combobox").fill("berlin")
        with page.expect_navigation():
            page.get_by_role("option").first.click()
        go_back(page)
        assert page.evaluate("[popup.hidden, q.value, id_km.value]") == [True, "", "200"]


@in_chromium
def test_a_new_search_gives_what_its_suggestions_showed(page, expect, site):
    [sao_paulo] = site.column("SELECT id FROM places_place WHERE name = 'São Paulo'")
    page.goto(f"{site.url}?near={sao_paulo}")
    for typed, first in ("frankfrut", "Frankfurt am Main"), ("new yrok", "New York City"):
        page.get_by_role("combobox").fill(typed)
        expect(suggestions(page).first).to_have_text(first)
        shown = suggestions(page).all_inner_texts()
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert names(page).all_inner_texts()[:8] == shown
        with page.expect_navigation():
            page.get_by_role("link", name="A to Z").click()

    apply(page, {"From": "100k"})  # The same search keeps its order.
    expect(page.locator(".orders [aria-current]")).to_have_text("A to Z")


@in_chromium
@pytest.mark.parametrize(
    ("typed", "message"),
    [("½" * 33, "66 words"), ("a " * 40, "at most 60")],
    ids=["words", "characters"],
)
def test_a_search_that_is_too_long_is_refused_and_not_cut(page, expect, site, typed, message):
    page.goto(site.url)
    page.get_by_role("combobox").fill(typed)
    expect(page.get_by_role("status")).to_contain_text(message)
    search(page, typed)
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_role("combobox")).to_have_value(typed)


def test_every_count_is_what_its_link_gives(site):
    rng = random.Random(26)
    paths = [
        "/?q=la+paz",
        "/?q=la+paz&country=US",
        "/?q=Toronto,+ON&continent=Asia",
        "/?q=santigo&continent=Europe&continent=south+america&country=XX&min=60k",
        "/?near=1&km=500&country=FR&country=BE&max=299999&sort=name&page=2",
    ]
    followed = 0
    for path in paths:
        for _ in range(2):  # The page itself, and then one that it leads to.
            counts = listing(site, path).counts
            assert {url: listing(site, url).total for url in counts} == counts, path
            followed += len(counts)
            path = rng.choice(list(counts))
    assert followed > 100


@pytest.mark.parametrize("filters", [{"country": "US"}, {"max": 2999}, {"near": 1}], ids=str)
def test_a_filter_never_costs_a_search_a_word(site, filters):
    found, everywhere = listing(site, q="la paz", **filters), listing(site, q="la paz")
    assert found.total == 0
    assert f"Search without the filters: {everywhere.total} places" in found.text
    assert found.counts["/?q=la+paz"] == everywhere.total > 0


@pytest.mark.parametrize(
    "typed", ["Toronto, ON", "Toronto, Ontario, Canada", "Toronto ontario", "Toronto ON Canada"]
)
def test_dropping_a_word_is_only_offered(site, typed):
    found = listing(site, q=typed)
    assert found.total == 0
    assert "Search for “Toronto” alone" in found.text and found.counts["/?q=Toronto"] > 0


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("caior", ["cairo"]), ("msul", ["mosul"]), ("parma", []), ("st petersburg", [])],
)
def test_the_spelling_on_offer_is_that_of_the_best_match(site, typed, meant):
    assert listing(site, q=typed).meant == meant


@in_chromium
def test_a_slip_finds_the_big_city_and_stays_in_the_box(page, expect, site):
    page.goto(site.url)
    for typed, meant in {
        "madid": "Madrid",
        "tronto": "Toronto",
        "berin": "Berlin",
        "new yrk": "New York City",
        "newyork": "New York City",
        "Paris, France": "Paris",
    }.items():
        search(page, typed)
        assert meant in names(page).all_inner_texts()[:2]
        assert page.get_by_role("combobox").input_value() == typed


@in_chromium
def test_did_you_mean_keeps_the_filters(page, expect, site):
    page.goto(site.url + "?q=frankfrut&country=DE")
    expect(names(page).first).to_have_text("Frankfurt am Main")
    page.locator(".meant a").click()
    expect(page.locator(".chip")).to_have_text(["“frankfurt”", "Germany"])
    expect(page.locator(".meant")).to_have_count(0)


def test_an_unfinished_name_is_not_taken_for_a_mistake(site):
    text = get(site.port, "/?q=springf")[1]
    assert "Springfield" in text
    assert "Did you mean" not in text


@pytest.mark.parametrize(
    ("typed", "name", "region"),
    [
        ("Portland, OR", "Portland", "Oregon"),
        ("portland OR", "Portland", "Oregon"),
        ("austin tx", "Austin", "Texas"),
        ("Columbus, GA", "Columbus", "Georgia"),
        ("columbus,ga,usa", "Columbus", "Georgia"),
        ("Washington, D.C.", "Washington", "District of Columbia"),
        ("london uk", "London", "United Kingdom"),
        ("London, CA", "London", "Canada"),
        ("berlin ge", "Berlin", "Germany"),
        ("amsterdam ne", "Amsterdam", "Netherlands"),
        ("austin, texas us", "Austin", "Texas"),
        ("ft worth", "Fort Worth", "Texas"),
        ("la pa", "La Paz", "Bolivia"),
    ],
)
def test_a_place_with_an_abbreviation(site, typed, name, region):
    first = listing(site, q=typed).places[0]
    assert first[0] == name and region in first[1]
    suggested = json.loads(get(site.port, f"/suggest/?q={quote(typed)}")[1])["places"][0]
    assert (suggested["name"], suggested["region"]) == first


@pytest.mark.parametrize(
    ("typed", "region"),
    [
        ("Kansas City, KS", "Kansas, United States"),
        ("kansas city ks", "Kansas, United States"),
        ("Kansas City, Kansas, USA", "Kansas, United States"),
        ("Mexico, MX", "Mexico"),
        ("Las Cruces, Mexico", None),
        ("Washington, WA", None),
    ],
)
def test_a_state_or_country_is_not_matched_by_another_name(site, typed, region):
    assert {found for _, found in listing(site, q=typed).places} == {region} - {None}


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("Paris/France", "Paris, France"),
        ("Paris -France", "Paris France"),
        ("Springfield (IL)", "Springfield, IL"),
        ("Austin，TX", "Austin, TX"),
        ("St-Etienne", "St Etienne"),
        ("Ft.Worth", "Ft Worth"),
    ],
)
def test_punctuation_only_separates_words(site, typed, plain):
    found = listing(site, q=typed)
    assert found.places == listing(site, q=plain).places != []
    assert found.meant == []


@in_chromium
def test_the_keyboard_can_skip_the_filters_and_see_its_suggestion(page, expect, site):
    page.set_viewport_size({"width": 1280, "height": 240})
    page.goto(site.url)
    page.get_by_role("link", name="IP lookup").focus()
    for key in "Tab", "Enter", "Tab":
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="Largest")).to_be_focused()
    page.get_by_role("combobox").fill("san")
    expect(suggestions(page)).to_have_count(8)
    page.keyboard.press("ArrowUp")
    expect(page.get_by_role("option", selected=True)).to_be_in_viewport()


@pytest.mark.parametrize("typed", ["st petersburg", "Saint Petersburg", "St. Petersburg"])
def test_saint_is_found_in_either_spelling(site, typed):
    found = {name for name, _ in listing(site, q=typed).places}
    assert found == {"Saint Petersburg", "St. Petersburg"}


def test_a_lone_word_is_not_taken_for_a_country(site):
    assert "Pakistan" not in get(site.port, "/?q=paris")[1]
    assert "Lahore" in get(site.port, "/?q=lahore,pakistan")[1]


@in_chromium
def test_a_search_a_pin_and_a_suggestion_keep_the_filters(page, expect, site):
    chips, kept = page.locator(".chip"), ["Germany", "At least 100,000"]
    page.goto(site.url + "?country=DE&min=100000")
    search(page, "frank")
    expect(chips).to_have_text(["“frank”", *kept])
    expect(names(page)).to_have_text(["Frankfurt am Main"])
    page.locator(".pin").click()
    expect(chips).to_have_text(["Near Frankfurt am Main", *kept])
    page.wait_for_load_state()
    page.get_by_role("combobox").fill("hamburg")
    page.get_by_role("option").first.click()
    expect(chips).to_have_text(["Near Hamburg", *kept])


@in_chromium
def test_a_number_may_have_separators(page, expect, site):
    page.goto(site.url + "?min=1,000,000")
    expect(page.locator("h1")).to_have_text(f"{site.count('population >= 1000000')} places")
    apply(page, {"From": "100.000", "To": "1.000.000"})
    expect(page.locator(".chip")).to_have_text(["At least 100,000", "At most 1,000,000"])


@pytest.mark.parametrize(
    ("query", "status", "where"),
    [
        ("country=fr&country=FR&country=", 200, "country = 'FR'"),
        ("country=fr&country=XX", 400, "country = 'FR'"),
        ("continent=Mu&continent=OCEANIA", 400, "continent = 'Oceania'"),
        ("min=100k&max=1.5M", 200, "population BETWEEN 100000 AND 1500000"),
        ("min=70,5+K", 200, "population >= 70500"),
    ],
)
def test_a_filter_is_read_as_it_was_meant(site, query, status, where):
    found = listing(site, f"/?{query}")
    assert (found.status, found.total) == (status, len(site.largest(where)))


@pytest.mark.parametrize(
    ("address", "purpose"),
    [
        ("0000:0000:0000:0000:0000:ffff:192.168.100.228", "Private use"),
        ("fe80:0000:0000:0000:0000:0000:0000:0001%eth0", "Link-local unicast"),
    ],
)
def test_an_address_may_be_written_in_full(site, address, purpose):
    status, text = get(site.port, f"/ip/?address={quote(address)}")
    assert status == 200 and f"<b>{purpose}</b>" in text


@in_chromium
@pytest.mark.parametrize("width", [1280, 320])
def test_no_pin_covers_another(page, site, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site.url + "?q=paris")
    pins = page.locator(".pin circle")
    gaps = [dist(*pair) for pair in combinations(centres(pins), 2)]
    assert pins.count() == 10
    assert min(gaps) >= boxes(pins)[0]["width"] - 1


@in_chromium
def test_suggestions_of_one_name_differ(page, expect, site):
    page.goto(site.url)
    page.get_by_role("combobox").fill("springf")
    regions = site.column("SELECT region FROM places_place WHERE name = 'Springfield'")
    assert len(set(regions)) == len(regions) > 2
    for region in regions:
        expect(page.get_by_role("option", name=f"Springfield {region}")).to_have_count(1)

    page.get_by_role("combobox").fill("san fernando philippines")
    expect(suggestions(page).first).to_have_text("San Fernando")
    regions = page.get_by_role("option", name="San Fernando Philippines").locator("small")
    told = [text.rpartition("·")[0] for text in regions.all_inner_texts()]
    assert len(set(told)) == len(told) > 1


@in_chromium
def test_markup_in_a_name_stays_text(page, expect, site):
    page.goto(site.url)
    injected = page.locator("body script, img[src=x]")
    page.get_by_role("combobox").fill("<script>alert")
    expect(suggestions(page)).to_have_text([HOSTILE])
    expect(injected).to_have_count(0)
    with page.expect_navigation():
        page.get_by_role("option").click()
    expect(names(page).first).to_have_text(HOSTILE)
    expect(page.locator(".centre title")).to_have_text(HOSTILE)
    expect(injected).to_have_count(0)

    page.get_by_label("From", exact=True).fill(f'">{HOSTILE}')
    search(page, f'">{HOSTILE}')
    expect(page.locator(".chip").first).to_contain_text(f'">{HOSTILE}')
    expect(page.get_by_role("combobox")).to_have_value(f'">{HOSTILE}')
    expect(injected).to_have_count(0)


@in_chromium
def test_ip_lookup(page, expect, site):
    page.goto(site.url + "ip/")
    box = page.get_by_label("IP address")
    apply(page, {"IP address": "192.168.1.300"})
    expect(box).to_have_value("192.168.1.300")
    expect(box).to_have_accessible_description(re.compile("Enter a valid IPv4 or IPv6 address"))
    apply(page, {"IP address": "2001:0::1"})
    expect(page.locator(".networks b")).to_have_text(["Teredo", "IETF protocol assignments"])
    expect(page.locator(".time")).to_have_text(TIME)
    expect(box).to_have_value("2001:0::1")

    examples = page.locator(".examples a").all_inner_texts()
    assert examples
    for example in examples:
        page.get_by_role("link", name=example).click()
        expect(page.locator("h1")).to_have_text(re.compile(rf"^\s*[1-9].* {example}"))


@in_chromium
def test_an_unknown_address_gets_the_sites_own_page(page, expect, site):
    assert page.goto(site.url + "no/such/page").status == 404
    expect(page.locator("h1")).to_have_text("No such page")
    page.get_by_role("link", name="See all places").click()
    expect(names(page)).to_have_count(10)


@in_chromium
def test_a_phone_has_the_filters_at_hand_and_large_targets(page, expect, site):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(site.url + "?page=2")
    expect(names(page).first).to_be_in_viewport()
    expect(page.locator(".fold")).to_be_in_viewport()
    page.locator(".fold").click()
    expect(page.get_by_label("From", exact=True)).to_be_in_viewport()
    targets = boxes(page.locator(".pages a, .orders a, .fold, button, section > .facets a"))
    assert min(min(box["width"], box["height"]) for box in targets) >= 44

    for path in ("?near=1&min=many&country=FR&q=pariss", "ip/?address=2001:db8::1"):
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.goto(site.url)
    page.locator(".fold").click()
    page.get_by_role("link", name="Europe").first.click()
    expect(page.locator(".chip")).to_have_text("Europe")
    expect(page.get_by_label("From", exact=True)).to_be_visible()


@in_chromium
def test_the_filters_on_a_phone_stay_open_while_they_are_used(page, expect, site):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(site.url)
    page.locator(".fold").click()
    filters = page.get_by_label("Filters")
    for control in (".histogram a >> nth=5", "button"):
        with page.expect_navigation():
            filters.locator(control).click()
        expect(filters).to_be_visible()
    apply(page, {"From": "500k"})
    expect(filters).to_be_visible()
    search(page, "cairo")
    expect(filters).to_be_hidden()


@in_chromium
def test_large_text_stays_on_a_phones_screen(browser, site):
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        settings = page.context.new_cdp_session(page)
        settings.send("Page.setFontSizes", {"fontSizes": {"standard": 32}})
        for path in ("?near=1&min=100k&max=x", "ip/?address=2001:db8::1"):
            page.goto(site.url + path)
            page.evaluate("document.querySelector('.fold')?.setAttribute('open', '')")
            assert page.evaluate("getComputedStyle(document.body).fontSize") == "28px"
            assert page.evaluate("document.documentElement.scrollWidth") == 320, path
            for button in page.locator("button").all():
                assert button.evaluate("button => button.scrollWidth <= button.clientWidth")


def test_a_request_that_django_refuses_gets_the_sites_own_answer(site):
    too_many = "a=1&" * 1001
    for path in ("/static/../settings.py", f"/?{too_many}", f"/ip/?{too_many}"):
        status, text = get(site.port, path)
        assert status == 400 and "See all places" in text
    status, text = get(site.port, f"/suggest/?{too_many}")
    assert (status, json.loads(text)) == (400, {"errors": ["The site cannot read this request."]})


def test_a_failure_gets_the_sites_own_answer(tmp_path):
    program = """if True:
        import django
        from django.test import Client

        django.setup()
        client = Client(raise_request_exception=False, HTTP_HOST="localhost")
        page, suggestions = client.get("/"), client.get("/suggest/?q=a&near=1")
        assert page.status_code == suggestions.status_code == 500
        assert "See all places" in page.text and "failed" in suggestions.json()["errors"][0]
    """
    # This database has no tables.
    environment = user_environment(
        DJANGO_SETTINGS_MODULE="example_project.settings", EXAMPLE_DATABASE=str(tmp_path / "db")
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=True)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/?min=many", "From: Enter a whole number"),
        ("/?min=1.5", "From: Enter a whole number"),
        ("/?min=1000.000", "From: Enter a whole number"),
        ("/?min=1,500k", "From: Enter a whole number"),
        ("/?min=-5", "From: Enter a whole number"),
        ("/?max=" + "9" * 30, "To: It must be at most 2000000000."),
        ("/?min=5&max=1", "To: It must be at least 5,"),
        ("/?continent=Mu", "Continent: Use a continent's name"),
        ("/?sort=timezone", "Sort: Use name or -population."),
        ("/?country=France", "Country: Use a country's two-letter code"),
        ("/?near=Paris", "Near: No place has that id."),
        ("/?near=" + "9" * 30, "Near: No place has that id."),
        ("/?near=1&km=0", "Within km: It must be at least 1."),
        ("/?page=0", "Page: It must be at least 1."),
        ("/?page=9999", "Page: The results end on page"),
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
    assert "SQL" not in text


def test_the_backdrop_has_a_dot_for_each_place_in_view(site):
    backdrop = get(site.port, "/backdrop.svg?lat=-41&lon=174&km=600")[1]
    assert backdrop.count("h0") == len(site.largest("country = 'NZ'"))


def test_the_makers_of_the_data_are_credited(site):
    text = get(site.port, "/")[1]
    assert all(maker in text for maker in ("GeoNames", "IANA", "IPFire"))


# This is last because any test after it must wait for a new demo.
@in_chromium
@needs_program("redis-server")
def test_the_site_says_when_redis_has_stopped(page, expect, site, shared_site):
    page.goto(site.url + "?country=DE")
    shared_site.cache_clear()
    with redis.Redis.from_url(site.redis_url, retry=Retry(NoBackoff(), 0)) as client:
        client.shutdown(nosave=True)

    page.get_by_role("combobox").fill("berlin")
    expect(page.get_by_role("status")).to_contain_text("Redis is not answering")
    search(page, "berlin")
    expect(page.get_by_role("alert")).to_contain_text("Redis is not answering")
    expect(page.get_by_role("combobox")).to_have_value("berlin")
    expect(page.locator("[name=country]")).to_have_value("DE")
    page.get_by_role("link", name="Go on without the search").click()
    expect(names(page)).to_have_text(site.largest("country = 'DE'")[:10])
    expect(page.get_by_role("alert")).to_contain_text("SQL answered instead")
