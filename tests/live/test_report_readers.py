"""The reports in the programs that people read them with: Chromium and LibreOffice."""

import subprocess
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.reports import Keys, Reports

pytestmark = pytest.mark.live

MARKUP = [
    "<script>document.title = 'broken'</script>",
    '"><img src=missing.png onerror="document.title = \'broken\'">',
    "</table></details><h1>&amp; {{ 7 * 7 }}</h1>",
]
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a fleet's report, which must load nothing else and raise no complaint."""
    complaints, requests = [], []
    reports = Reports(tmp_path)

    def open_report(fleet, *args, **settings):
        reports.run(fleet, *args)
        page = browser.new_page(**settings)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((reports.folder / "latest.html").as_uri())
        return page

    yield open_report
    assert complaints == []
    assert set(requests) == {(reports.folder / "latest.html").as_uri()}


def two_findings(visit, **settings):
    fleet = Keys(staging=(0,), dc={1: "west"}, titles=dict(enumerate(MARKUP)), module="<i>keys")
    return visit(fleet, "--boundary", "dc", **settings)


def test_markup_in_names_is_shown_as_text(visit):
    page = two_findings(visit)
    assert page.title() == "pdbaudit: 1 error and 1 warning need attention"
    assert page.locator("img, i, main script, main h1").count() == 0
    assert set(MARKUP) <= set(page.locator(".finding td").all_text_contents())
    expect(page.locator("svg .code text").first).to_have_text("<i>keys")


def test_findings_are_filtered_and_opened_from_the_keyboard(visit):
    page = two_findings(visit)
    shown = page.locator(".finding:visible summary .check")
    page.get_by_label("Severity").select_option("error")
    expect(shown).to_have_text(["cross-boundary"])
    page.get_by_label("Severity").select_option("")
    page.get_by_label("Text").press_sequentially("STAGING n3.example")
    expect(shown).to_have_text(["cross-environment"])
    expect(page.locator("output")).to_have_text("1 of 2 shown")
    for key in *["Tab"] * 5, "Enter":
        page.keyboard.press(key)
    expect(page.locator(".fix:visible")).to_contain_text("env_${::environment}")


def test_the_text_filter_passes_over_the_pages_own_words(visit):
    page = two_findings(visit)
    for word in "fix", "evidence", "first seen", "explain":
        page.get_by_label("Text").fill(word)
        expect(page.locator("output")).to_have_text("0 of 2 shown")


def test_the_host_filter_applies_to_accepted_findings(visit, tmp_path):
    rule = '[[allow]]\ncheck = "cross-environment"\nreason = "on purpose"'
    page = visit(Keys(staging=(3,), collecting=1), *Reports(tmp_path).policy(rule))
    page.get_by_label("Host").fill("n1")
    expect(page.locator("#accepted .entry")).to_be_hidden()
    page.get_by_label("Host").fill("n3")
    expect(page.locator("#accepted .entry")).to_be_visible()
    expect(page.locator("output")).to_have_text("0 of 0 shown, and 1 further down")


def test_a_leak_in_the_drawing_opens_its_finding_though_a_filter_hid_it(visit):
    page = two_findings(visit)
    page.get_by_label("Severity").select_option("warning")
    page.locator(".leak rect:visible").click(position={"x": 300, "y": 10})
    expect(page.locator(".finding[open]:visible summary .check")).to_have_text("cross-boundary")


def test_it_reads_without_scripts_in_the_dark_and_on_a_phone(visit):
    size = {"width": 380, "height": 700}
    page = two_findings(visit, java_script_enabled=False, color_scheme="dark", viewport=size)
    page.locator(".finding > summary").first.click()
    expect(page.locator(".fix:visible")).to_have_count(1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def test_200_000_flows_make_a_small_page(visit):
    page = visit(Keys(450), "--local", "keys")
    expect(page.locator(".extent")).to_have_text("202,050 flows, 450 nodes")
    assert len(page.content()) < 400_000
    page.get_by_label("Host").fill("n449.example.com")
    expect(page.locator("output")).to_have_text("1 of 1 shown")
    expect(page.locator(".exports tbody tr:visible")).to_have_count(450)


def test_a_filter_is_still_applied_after_going_back(visit):
    page = two_findings(visit)
    page.get_by_label("Severity").select_option("error")
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Severity")).to_have_value("error")
    expect(page.locator(".finding:visible summary .check")).to_have_text(["cross-boundary"])


def test_tiles_filter_and_one_button_clears(visit):
    page = two_findings(visit)
    shown = page.locator(".finding:visible summary .check")
    page.get_by_label("Text").fill("nothing has this")
    page.get_by_role("link", name="1 Warning").click()
    expect(shown).to_have_text(["cross-environment"])
    page.get_by_role("link", name="New or grown").click()
    expect(page.get_by_label("New or grown")).to_be_checked()
    page.get_by_label("Host").fill("nobody")
    page.get_by_role("button", name="Clear").click()
    expect(shown).to_have_count(2)


def test_back_within_the_page_restores_the_filters(visit):
    page = two_findings(visit)
    shown = page.locator(".finding:visible summary .check")
    page.get_by_role("link", name="1 Warning").click()
    expect(shown).to_have_text(["cross-environment"])
    page.locator(".leak rect:visible").click(position={"x": 300, "y": 10})
    expect(shown).to_have_count(2)
    page.go_back()
    expect(shown).to_have_text(["cross-environment"])
    page.go_back()
    expect(shown).to_have_count(2)


def test_the_host_filter_takes_whole_names_and_shows_that_hosts_rows(visit):
    page = visit(Keys(14, staging=(0,), titles={13: MARKUP[1]}))
    host, rows = page.get_by_label("Host"), page.locator(".exports tbody tr:visible")
    for text in "n", "example.com", "staging":
        host.fill(text)
        expect(page.locator("output")).to_have_text(f"No host is called {text}")
        expect(page.locator(".finding:visible")).to_have_count(0)
    host.fill("N1")
    expect(rows.locator("td")).to_have_text(
        ["key 0", "n0.example.com", "n1.example.com", "key 1", "n1.example.com", "n0.example.com"]
    )
    host.fill("n9.example.com")
    expect(rows.last).to_contain_text("key 9")  # past the ten that are shown at first
    host.fill("n13")
    expect(rows.first.locator("td").first).to_have_text(MARKUP[1])
    host.fill("")
    expect(page.locator(".finding[open]")).to_have_count(0)
    page.locator(".finding > summary").click()
    expect(rows).to_have_count(10)


def test_reaches_opens_without_scripts(visit):
    page = visit(Keys(9, staging=(0,)), java_script_enabled=False)
    page.locator(".finding > summary").click()
    reaches = page.locator(".exports .more")
    expect(reaches.get_by_text("n8")).to_be_hidden()
    reaches.get_by_text("and 5 more").click()
    expect(reaches.get_by_text("n8")).to_be_visible()


def test_the_drawing_is_regrouped_without_scripts(visit):
    page = visit(Keys(dc={1: "west"}), "--by", "dc", java_script_enabled=False)
    names = page.locator("svg:visible .code text")
    expect(names).to_contain_text(["east", "west"])
    page.get_by_label("By environment", exact=True).check()
    expect(names).to_have_text(["production"] * 2)
    page.get_by_label("By class", exact=True).check()
    expect(names).to_have_text(["keys"] * 2)


def test_a_link_opens_and_marks_its_finding_without_scripts(visit):
    page = two_findings(visit, java_script_enabled=False)
    page.locator(".leak rect:visible").click(position={"x": 300, "y": 10})
    opened = page.locator(".finding[open]")
    expect(opened.locator(".fix")).to_be_visible()
    expect(opened).to_have_css("outline-style", "solid")
    expect(opened.locator("summary").first).to_be_in_viewport()


def test_a_link_to_a_resolved_finding_leads_to_it_and_later_says_it_is_gone(visit):
    address = visit(Keys(staging=(0,))).locator(".finding dl").get_attribute("id")
    page = visit(Keys())
    page.goto(f"{page.url}#{address}")
    expect(page.locator("#ended :target")).to_contain_text("n0.example.com")
    expect(page.locator("#unlisted")).to_be_hidden()
    page = visit(Keys())
    page.goto(f"{page.url}#{address}")
    expect(page.locator("#unlisted")).to_be_visible()


def test_an_old_page_says_so(visit):
    page = two_findings(visit)
    expect(page.locator("#outdated")).to_be_hidden()
    page.clock.set_fixed_time(datetime.now(UTC) + timedelta(weeks=5, hours=1))
    page.reload()
    expect(page.locator("#outdated:visible")).to_contain_text("written 35 days ago")


def test_on_a_phone_names_stay_whole_and_a_table_stands_for_the_drawing(visit):
    fleet = Keys(staging=(0,), prefix="frankfurt-database-")
    page = visit(fleet, viewport={"width": 390, "height": 800})
    page.locator(".finding > summary").click()
    heights = page.locator(".name:visible").evaluate_all("all => all.map(e => e.offsetHeight)")
    assert heights and max(heights) < 30
    expect(page.locator("svg:visible")).to_have_count(0)
    expect(page.locator("#routes tr:visible")).to_contain_text(["cross-environment"])
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_print_has_the_evidence_and_the_fix_of_closed_findings(visit):
    page = two_findings(visit, java_script_enabled=False)
    page.emulate_media(media="print")
    printed = page.locator("main").inner_text()
    assert "environment goes from" in printed and "env_${::environment}" in printed


def test_libreoffice_shows_every_title_as_text(tmp_path):
    plain = ["café 鍵", 'say "hi", twice', "two\nlines", "a;b"]
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)"]
    reports = Reports(tmp_path)
    reports.run(Keys(8, titles=dict(enumerate(plain + formulas))), "--local", "keys")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    # What its import dialog asks: commas, double quotes and UTF-8.
    convert = "--headless", "--infilter=CSV:44,34,76", "--convert-to", "fods"
    command = ["soffice", profile, *convert, "--outdir", tmp_path, reports.folder / "latest.csv"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    sheet = ElementTree.parse(tmp_path / "latest.fods")
    header, *titles = (row[4] for row in sheet.iter(f"{TABLE}table-row"))
    assert header[0].text == "title" and len(titles) == 56
    shown = {"\n".join("".join(line.itertext()) for line in cell) for cell in titles}
    assert shown == {*plain, *(f"'{text}" for text in formulas)}
    assert {cell.get(f"{OFFICE}value-type") for cell in titles} == {"string"}
    assert not any(cell.get(f"{TABLE}formula") for cell in sheet.iter())
