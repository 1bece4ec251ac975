"""The reports in the programs that people read them with: Chromium and LibreOffice."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.reports import Keys, Reports

pytestmark = pytest.mark.live

OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
MARKUP = [
    "<script>document.title = 'broken'</script>",
    '"><img src=missing.png onerror="document.title = \'broken\'">',
    "</table></details><h1>&amp; {{ 7 * 7 }}</h1>",
]
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE.split()
        )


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
    page.get_by_label("Filter the findings").press_sequentially("STAGING n3.example")
    expect(shown).to_have_text(["cross-environment"])
    expect(page.locator("output")).to_have_text("1 of 2 shown")
    for key in *["Tab"] * 4, "Enter":
        page.keyboard.press(key)
    expect(page.locator(".fix:visible")).to_contain_text("env_${::environment}")


def test_a_leak_in_the_drawing_opens_its_finding_though_a_filter_hid_it(visit):
    page = two_findings(visit)
    page.get_by_label("Severity").select_option("warning")
    page.locator(".leak rect").click(position={"x": 300, "y": 10})
    expect(page.locator(".finding[open]:visible summary .check")).to_have_text("cross-boundary")


def test_it_reads_without_scripts_in_the_dark_and_on_a_phone(visit):
    size = {"width": 380, "height": 700}
    page = two_findings(visit, java_script_enabled=False, color_scheme="dark", viewport=size)
    page.locator(".finding summary").first.click()
    expect(page.locator(".fix:visible")).to_have_count(1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def test_200_000_flows_make_a_small_page(visit):
    page = visit(Keys(450), "--local", "keys")
    expect(page.locator(".extent")).to_have_text("202,050 flows, 450 nodes")
    assert len(page.content()) < 100_000
    page.get_by_label("Filter the findings").fill("n449.example.com")
    expect(page.locator("output")).to_have_text("1 of 1 shown")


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
