"""The page in a real browser, and the figures as files."""

import io
import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from language import PROMPTS, Linear, tiny, tokenizer
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.tree import DecisionTreeClassifier
from support import ROOT, command, demo_net, images, linear, pixels, records

import fpray
from fpray.families.prototypes.architectures import ARCHITECTURES
from fpray.results import Traced

NASTY = "</p><script>alert(1)</script> $x^$ '\" \x1b[2J"
PHONE_WIDTH = 390
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page at a phone's width. It must ask for nothing, say nothing, fit, and have no broken picture."""
    page = browser.new_page(viewport={"width": PHONE_WIDTH, "height": 800})
    noticed = []

    def notice_request(request):
        if not request.is_navigation_request():
            noticed.append(request.url)

    for event in ("console", "pageerror", "dialog"):
        page.on(event, noticed.append)
    page.on("request", notice_request)

    def visit(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield visit
    page.close()
    assert not noticed


@pytest.fixture(scope="module")
def traced():
    names = [f"{n} {NASTY}" for n in range(10)]
    return fpray.trace(demo_net(), images(30), "lrp", labels=pixels(30)[1], name=NASTY, set={"model.classes": names})


def test_the_page_leads_with_the_finding_and_its_filters_filter(visit, traced):
    page = visit(traced.html())
    (lift,) = records(traced, "lift")
    assert (
        f"is informative: under donors its fixed points keep the class for {lift['precision']:.0%}"
        in page.inner_text("h1")
    )
    assert "<script>alert(1)</script> $x^$" in page.inner_text("h1")
    assert "recursion made the explanation" in page.inner_text(".caveat")

    everything = page.locator("article:visible").count()
    page.select_option("select[name=class]", index=2)
    shown = page.locator("article:visible h3").all_inner_texts()
    ids = [int(re.search(r"input (\d+):", title)[1]) for title in shown]
    _, labels = pixels(30)
    assert 0 < len(ids) < everything
    assert set(labels[ids]) == {1}

    page.select_option("select[name=class]", index=0)
    marked = page.locator("article:has(.marked)").all()
    assert marked
    for article in marked:
        step = re.search(r"violation at (step \d+)", article.inner_text())[1]
        assert step in article.locator(".marked").inner_text()


def test_every_figure_shows_sql_that_runs_and_the_curves_are_the_traces(visit, traced):
    results = {}
    for figure in visit(traced.html()).locator("figure").all():
        sql = figure.locator("pre").text_content()
        results[figure.locator("h3").inner_text()] = traced.sql(sql).to_arrow_table()

    steps = traced.steps.to_pandas().pivot(index="step", columns="input_id")
    holding = steps["holds"].astype(float).ffill().cummin().mean(axis=1)
    np.testing.assert_allclose(results["The properties still hold"]["holding"], holding)
    np.testing.assert_allclose(results["Size against step"]["size"], steps["size"].ffill().mean(axis=1))


def test_a_frame_is_the_state_with_what_was_removed_tinted(visit):
    page = visit(fpray.trace(linear([1.0, -1, 1, 1]), torch.tensor([[[[1.0, 1], [0.2, 0]]]]), "lrp").html())
    sources = [image.get_attribute("src").partition(",")[2] for image in page.locator("article img").all()]
    first, last = (np.asarray(Image.open(io.BytesIO(b64decode(source)))).reshape(4, 3).tolist() for source in sources)
    assert first == [[255] * 3, [255] * 3, [51] * 3, [0] * 3]
    assert last == [first[0], [0, 51, 80], *first[2:]]


def traced_by_family(kind):
    torch.manual_seed(0)
    if kind == "prototypes":
        return fpray.trace(ARCHITECTURES["protodnn"]((1, 28, 28), 10, 6), images(2), kind=kind)
    if kind == "sae":
        model = tiny(), tokenizer(), Linear(3 * torch.eye(32))
        block = {"hookpoint": "layers.1", "min_explained_variance": "any"}
        return fpray.trace(model, [PROMPTS[1], NASTY], block, kind=kind, max_steps=8)
    rows = pd.DataFrame({NASTY: range(20), "other": [1, 5] * 10})
    model = DecisionTreeClassifier().fit(rows, rows[NASTY] > 9)
    rows = rows.assign(kept="x", prompt="x", classes="x", sample="x")  # Names that the report's own columns have.
    return fpray.trace(model, rows, None if kind == "rules" else "shap", kind=kind, set={"data.limit": 2})


@pytest.mark.parametrize("kind", ["features", "prototypes", "sae", "rules"])
def test_each_family_draws_itself_and_text_stays_text(visit, tmp_path, kind):
    traced = traced_by_family(kind)
    page = visit(traced.html())
    assert page.locator("article").count() == 2
    svg = ElementTree.parse(traced.show(1).save(tmp_path / "one.svg"))
    drawn = "".join(svg.getroot().itertext())
    assert "input 1" in drawn
    if kind != "prototypes":  # Its inputs have no text.
        assert "<script>alert(1)</script>" in page.locator("article").last.inner_text()
        assert "$x^$" in drawn


def test_a_black_image_no_certificate_and_only_errors(visit):
    black = visit(fpray.trace(demo_net(), torch.zeros(1, 1, 28, 28), "lrp").html())
    assert "No input is certified; 100% of the recursions end as “empty”" in black.inner_text("h1")
    assert black.locator("article img").count() == 1
    run = fpray.trace(demo_net(), torch.stack([torch.full((1, 28, 28), 2.0), images(1)[0]]), "lrp")._runs[0]
    traces = run.tables["traces"]
    spoilt = Traced(run.manifest, run.tables | {"traces": traces.filter(traces["error"].is_valid())})
    assert "Every input is an error" in visit(spoilt.html()).inner_text("h1")


def test_the_commands_write_a_page_and_figures_from_a_folder_alone(visit, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "released" / "0.2.0" / "runs" / "images", tmp_path / "run")
    result = command("report", folder, "--figures", tmp_path / "figures")
    page, *figures = result.out.splitlines()
    assert page == str(folder / "report.html")
    assert visit((folder / "report.html").read_text()).locator("article").count() == 24
    assert len(figures) == 6
    assert all(path.read_bytes().startswith(b"%PDF") for path in (tmp_path / "figures").iterdir())

    assert command("show", folder, 0, "--save", tmp_path / "0.png").code == 0
    assert Image.open(tmp_path / "0.png").size == (752, 1172)  # As release 0.2.0 draws it.
    assert "png, svg, pdf" in command("show", folder, 0, "--save", tmp_path / "0.gif").err


def test_in_a_notebook_a_trace_draws_itself(visit, traced):
    frame = visit(f"<body style='margin:0'>{traced.show(3)._repr_html_()}").frame_locator("iframe")
    assert frame.locator("img").count() == min(10, traced.traces["n_steps"][3].as_py() + 1)
