"""The page, made through the real pipeline and driven in headless Chromium.

Most tests run on `report.html`, on the page that `view` serves of the same run, and on the one that
it serves from the store alone, as while a run goes on.
"""

import json
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from causalsweep.core.text import fixed
from causalsweep.report.html import listing as trial
from causalsweep.report.html import page as html
from causalsweep.report.html.listing import listing_of, matching
from causalsweep.report.html.page import data_in
from causalsweep.report.run import Run
from causalsweep.report.tables.build import build_tables
from causalsweep.view.run import progress
from tests.support.commands import by_models
from tests.support.pages import (
    LONG_REPLY,
    MARKED_NAME,
    MARKUP,
    NARROW,
    WIDE,
    column,
    expect_listed,
    expect_open,
    opened,
    varied_run,
    viewing,
    visit,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]  # one worker draws the run
with_tables = pytest.mark.parametrize("site", ["file", "served"], indirect=True)
both_widths = pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
one_source = pytest.mark.parametrize("site", ["file"], indirect=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return varied_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def sites(browser, run):
    (run.folder.parent / "bare").mkdir()
    shutil.copy(run.folder / "run.sqlite", run.folder.parent / "bare")
    with (
        viewing(run.folder.parent) as root,
        opened(browser, (run.folder / "report.html").as_uri()) as file,
        opened(browser, f"{root}runs/test/", root) as served,
        opened(browser, f"{root}runs/bare/", root) as store,
    ):
        yield {"file": file, "served": served, "store": store}


@pytest.fixture(params=["file", "served", "store"])
def site(request):
    return request.param


@pytest.fixture
def page(sites, site):
    sites[site].set_viewport_size(WIDE)
    visit(sites[site], "overview")
    return sites[site]


@with_tables
@both_widths
def test_the_first_screen_has_a_verdict_for_each_task_and_at_most_three_warnings(page, size):
    page.set_viewport_size(size)
    verdicts = page.locator("#verdicts li")
    expect(verdicts).to_have_count(3)
    expect(verdicts.last).to_be_in_viewport(ratio=1)
    named = page.locator("#table-adjustment_ranking tr.first").first.locator(".stack span")
    _, model, strategy = named.all_text_contents()
    expect(verdicts.first).to_contain_text(f"{model} with {strategy} (F1 1.00, $")
    expect(verdicts.nth(1)).to_contain_text("faultless with all_pairs")
    expect(page.locator("#warnings li").first).to_contain_text("1 trial failed")
    assert page.locator("#warnings li").count() <= 3


def test_a_ranked_score_leads_to_its_trials(page, run):
    table = page.locator("#table-adjustment_ranking")
    overall = by_models(run.table("adjustment_overall"))
    ranks = overall["f1"].rank("min", descending=True).sort().cast(str).to_list()
    assert column(table, "#").all_text_contents()[:4] == ranks
    assert table.locator("tr.first").count() == ranks.count("1") > 1
    own = run.adjustment.filter(model=MARKED_NAME, strategy="cot")
    score = table.locator("tr", has_text=MARKED_NAME).filter(has_text="cot").locator("a").first
    mean = overall.filter(model=MARKED_NAME, strategy="cot")["f1"].item()
    assert score.text_content() == fixed(mean, 2)
    score.click()
    expect_listed(page, own["trial"])


@with_tables
def test_tables_sort_filter_count_and_explain_themselves(page, run):
    visit(page, "task/adjustment")
    page.get_by_text("Scores over all cases").click()
    table = page.locator("#table-adjustment_overall")
    scores = run.table("adjustment_overall")["f1"]
    expect(table.locator(".tally")).to_have_text(f"{len(scores)} rows")
    for descending in (True, False):
        table.get_by_text("F1", exact=True).press("Enter")
        shown = [text.split()[0] for text in column(table, "F1").all_text_contents()]
        assert shown == [fixed(score, 2) for score in scores.sort(descending=descending)]
    table.locator("input").fill("faultless COT")
    expect(table.locator(".tally")).to_have_text(f"1 of {len(scores)} rows")
    page.reload()
    page.set_viewport_size(NARROW)
    expect(table.locator(".tally")).to_have_text(f"1 of {len(scores)} rows")
    expect(table.locator("[aria-sort=ascending]")).to_have_text("F1")
    table.get_by_text("What the columns mean").click()
    expect(table.locator("dt")).to_have_count(table.locator("th:not(.stack)").count())
    main = page.locator("#table-adjustment_main")
    column(main, "8 nodes: F1").first.locator("a").click()
    expect_listed(
        page, run.adjustment.filter(model="faultless", strategy="simple", size=8)["trial"]
    )


@with_tables
def test_every_figure_shows_and_enlarges_and_files_download(page, run):
    shown = set()
    for part in ("task/chains", "task/discovery", "cost", "task/adjustment"):
        visit(page, part)
        page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
        shown |= set(page.eval_on_selector_all("figure", "all => all.map((one) => one.id)"))
    assert shown == {f"figure-{path.stem}" for path in (run.folder / "figures").glob("*.png")}
    for path in ("tables/adjustment_main.tex", "figures/adjustment_f1.pdf"):
        with page.expect_download() as download:
            page.get_by_title(f"Download {path.partition('/')[2]}").click()
        assert download.value.path().read_bytes() == (run.folder / path).read_bytes()
    small = page.locator("#figure-adjustment_f1 img").bounding_box()["width"]
    page.press("#figure-adjustment_f1 .zoom", "Enter")
    assert page.locator("dialog img").bounding_box()["width"] > 1.5 * small
    for size in NARROW, WIDE:
        page.set_viewport_size(size)
        for part in ("img", "button:text('Close')", ".note"):
            expect(page.locator(f"dialog {part}")).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator("nav")).to_be_in_viewport()
    visit(page, "provenance")
    assert next(iter(run.provenance["prompt_hashes"].values())) in page.inner_text("#provenance")


def test_the_address_holds_the_filters_and_the_open_trial(page, run):
    trials = by_models(run.adjustment).filter(model=MARKED_NAME)
    wrong = trials.filter(exact=False, valid=False, size=8)["trial"]
    visit(page, "trials", {"task": "adjustment", "model": MARKED_NAME})
    expect_listed(page, trials["trial"])
    page.select_option("select[name=size]", "8")
    expect_listed(page, trials.filter(size=8)["trial"])
    page.select_option("select[name=correctness]", "wrong")
    expect_listed(page, wrong)
    page.locator("#trials a").last.click()
    expect_open(page, wrong[-1])
    page.reload()
    expect_open(page, wrong[-1])
    expect_listed(page, wrong)
    page.keyboard.press("k")
    expect_open(page, wrong[-2])
    page.go_back()
    page.go_back()
    expect_listed(page, trials.filter(size=8)["trial"])
    expect(page.locator("select[name=correctness]")).to_have_value("")


@one_source
def test_another_task_drops_the_filters_that_it_lacks(page, run):
    visit(page, "trials", {"task": "adjustment", "size": 8, "model": "faultless"})
    page.select_option("select[name=task]", "chains")
    expect_listed(page, run.chains.filter(model="faultless")["trial"])


def test_trials_without_an_answer_say_why(page, run):
    page.click(".totals a")
    expect_listed(page, run.adjustment.filter(status="failed")["trial"])
    for status, said in ("failed", "Not welcome"), ("refused", "refused"), ("truncated", "cut off"):
        visit(page, "trials", {"status": status})
        expect_open(page, run.adjustment.filter(status=status)["trial"].item())
        expect(page.locator(".trial")).to_contain_text(said)
        expect(page.locator(".trial pre.sent").first).to_contain_text("djustment")


def test_searching_prompts_and_replies(page, run, site):
    visit(page, "trials", {"task": "chains"})
    trials = by_models(run.chains)
    expect_listed(page, trials["trial"])
    page.keyboard.press("/")
    page.keyboard.type("<B id=bold>\n")
    expect_listed(page, trials.filter(model=MARKED_NAME)["trial"])
    expect(page.locator(".reply mark")).to_have_text("<b id=bold>")
    visit(page, "trials", text="by how much does raising")
    expect_listed(page, trials["trial"])
    page.get_by_label("In replies only").check()
    expect(page.locator("#matches")).to_contain_text("Found in 0 trials")
    visit(page, "trials", {"task": "chains"}, text="<b id=bold>", only="replies")
    expect_listed(page, trials.filter(model=MARKED_NAME)["trial"])
    visit(page, "trials", text="in no (trial")
    expect(page.get_by_label("In replies only")).not_to_be_checked()
    expect(page.locator("#matches")).to_contain_text("Found in 0 trials")
    assert ("could not be searched whole" in page.inner_text("#matches")) == (site == "file")
    tally = """() => new Promise((told) => {
        addEventListener("hashchange", () => told(matches.textContent), { once: true });
        location.hash = "#trials?text=graph";
    })"""
    if site != "file":  # until the server answers, the last search's count must not stand
        assert page.evaluate(tally) == "Searching…"


def test_two_trials_of_one_case_stand_side_by_side(page, run, site):
    other = run.adjustment.filter(model=MARKED_NAME, status="ok").row(0, named=True)
    same = by_models(run.adjustment).filter(case_id=other["case_id"])
    first = same.filter(model="faultless")["trial"][0]
    visit(page, "trials", trial=first)
    expect(page.locator("#beside option")).to_have_count(same.height)
    page.select_option("#beside", str(other["trial"]))
    expect_open(page, first, other["trial"])
    left, right = (one.bounding_box() for one in page.locator(".graph").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]
    with Run(run.folder) as read:
        view = read.trials.get(first)
    (call,), shown = view.exchanges, page.locator(".trial").first
    assert shown.locator(".why li").all_text_contents() == view.explanation
    assert shown.locator("pre").all_text_contents() == [call.prompt, call.reply]
    assert shown.locator("[role=img] .treatment title").text_content() == view.case["treatment"]
    page.set_viewport_size(NARROW)
    page.locator("#beside").scroll_into_view_if_needed()
    for heading in page.locator(".trial h3").all():
        expect(heading).to_be_in_viewport()
    long_reply = page.locator(".reply").last.text_content()
    assert ("characters left out" if site == "file" else LONG_REPLY) in long_reply


@with_tables
def test_a_large_graph_is_in_layers_and_agrees_with_the_scores(page, run):
    row = run.discovery.filter(model=MARKED_NAME).row(0, named=True)
    visit(page, "trials", trial=row["trial"])
    expect_open(page, row["trial"])
    graph, roles = page.locator("#trial [role=img]"), ("found", "false", "missed", "uncertain")
    drawn = [graph.locator(f".edge.{role}").count() for role in roles]
    assert drawn == [row["tp"], row["fp"], row["fn"] + row["ue"], row["un"]] and row["un"]
    falls = "all => all.every(({ points }) => points[0].y < points[points.length - 1].y)"
    assert graph.locator(".found polyline").evaluate_all(falls)
    lengths = graph.locator("polyline").evaluate_all("all => all.map((a) => a.getTotalLength())")
    assert min(lengths) > 20
    for size in NARROW, WIDE:
        page.set_viewport_size(size)
        is_whole = "all => all.every((line) => line.scrollHeight <= line.clientHeight)"
        assert page.locator(".why li").evaluate_all(is_whole)
    expect(page.locator(".trial")).to_contain_text("An uncertain pair is")
    page.get_by_label("uncertain: neither").uncheck()
    expect(graph.locator(".uncertain").first).to_be_hidden()


def test_markup_stays_text(page):
    assert MARKED_NAME in page.inner_text("#table-adjustment_ranking")
    assert page.locator("#bold, img[src=x]").count() == 0
    for filters in ({"status": "failed"}, {"task": "chains", "model": MARKED_NAME}):
        visit(page, "trials", filters)
        expect(page.locator("#trial")).to_contain_text(MARKUP)
    visit(page, "trials", {MARKUP: MARKUP})
    expect(page.locator("#matches")).to_have_text("0 matching trials.")
    assert page.locator("#bold, img[src=x]").count() == 0
    assert page.title() == "test · causalsweep"


def test_on_a_phone_only_tables_scroll_sideways_and_their_names_stay(page, run):
    page.set_viewport_size(NARROW)
    for link in page.eval_on_selector_all("nav a[href^='#']", "all => all.map((a) => a.hash)"):
        visit(page, link[1:])
        assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
        expect(page.locator("nav [aria-current]")).to_be_in_viewport(ratio=0.95)
        for table in page.locator(".scroll", has_text="faultless").all()[:1]:
            table.evaluate("(table) => table.scrollTo(9999, 0)")
            name = table.locator("td:visible", has_text="faultless").first.bounding_box()
            assert 0 < name["x"] < name["x"] + name["width"] < NARROW["width"]
    visit(page, "trials")
    expect(page.locator("#trials a").nth(2)).to_be_in_viewport()
    page.reload()
    expect(page.locator("#search")).to_be_in_viewport()
    expect(page.locator("select[name=correctness]")).to_be_in_viewport()
    page.get_by_text("More filters").click()
    expect(page.locator("select[name=length]")).to_be_visible()
    visit(page, "trials", order="worst")
    number = by_models(run.discovery).filter(model="faultless")["trial"].item()
    row = page.locator("#trials a", has_text=f"#{number} ")
    row.click()
    expect_open(page, number)
    expect(page.locator(".trial h3")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
    page.get_by_text("← The list").click()
    expect(row).to_be_in_viewport()


def test_the_live_page_ranks_every_task(run):
    with Run(run.folder) as read:
        sections = progress(read, read.scores())["sections"]
    arms = {part["task"]: len(part["ranking"]["rows"]) for part in sections}
    assert arms == {"adjustment": 4, "discovery": 2, "chains": 2}


def test_every_count_equals_what_its_link_lists(run):
    listing = listing_of(run)
    sections = json.loads(data_in((run.folder / "report.html").read_bytes(), "run"))["sections"]
    shown = [
        grid
        for part in sections
        for grid in filter(None, [part["ranking"], *part["tables"], *part["more_tables"]])
    ]
    counts = [
        (grid["name"], column["title"], row["cells"][place], row["trials"] | column["trials"])
        for grid in shown
        for place, column in enumerate(grid["columns"])
        if re.fullmatch(r"n|.*trials", column["title"]) and column["trials"] is not None
        for row in grid["rows"]
        if row["trials"]
    ]
    assert {"adjustment_overall", "adjustment_ranking"} <= {c[0] for c in counts if c[1] == "n"}
    assert [
        count for count in counts if int(count[2]) != len(matching(listing, count[3], ""))
    ] == []


def test_the_graph_figure_agrees_with_the_scores(run):
    row = run.discovery.filter(model=MARKED_NAME).row(0, named=True)
    pairs = run._charts["discovery_graph"].data
    said = pairs.filter(model=MARKED_NAME, decision="edge")["is_edge"]
    assert (said.sum(), (~said).sum()) == (row["tp"], row["fp"])


def test_a_sample_is_seeded_and_has_every_kind_of_trial(run, monkeypatch):
    listing = listing_of(run)
    kinds = trial.groups(listing, seed=1)["drawn"].to_list()
    monkeypatch.setattr(trial, "MOST_TRIALS", len(kinds))
    first, again, other = (trial.in_turn(trial.groups(listing, seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert all(len({*first} & {*kind}) == 1 for kind in kinds)


class Verbose:
    """Trials as stored, but each with a great many calls and long replies that JSON must escape."""

    def __init__(self, trials):
        self._trials = trials
        self.layouts = trials.layouts

    def get(self, number, max_exchanges):
        replies = (f"{number} {i}{'<' * 100_000} the end" for i in range(max_exchanges))
        calls = [replace(self._trials.get(0).exchanges[0], reply=reply) for reply in replies]
        return replace(self._trials.get(number), exchanges=calls, calls=99_012)


def test_huge_trials_are_cut_and_the_page_says_so(browser, run, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MOST_BYTES", 3_000_000)
    monkeypatch.setattr(html, "MOST_FILE_BYTES", 0)
    drawn = [(run._charts["adjustment_f1"], dict.fromkeys(("svg", "pdf", "csv"), b"x"))]
    with Run(run.folder) as read:
        content = html.report_page(run, build_tables(run), drawn, Verbose(read.trials))
    report = tmp_path / "report.html"
    assert report.write_bytes(content) <= html.MOST_BYTES
    held = len(json.loads(data_in(content, "trials"))["trials"])
    with opened(browser, report.as_uri()) as page:
        assert "too large for the page" in page.inner_text("figure")
        visit(page, "task/adjustment")
        assert page.locator("a:not([href^='#']), .files").count() == 0
        visit(page, "trials")
        every = run.provenance["trials"]["planned"]
        expect(page.locator("main")).to_contain_text(f"a sample: {held} of {every} trials")
        expect(page.locator("#trial")).to_contain_text(
            f"first {trial.MAILED.calls} of 99,012 calls"
        )
        reply = page.locator(".reply").first.text_content()
        assert "characters left out" in reply and reply.endswith("the end")
