"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import inspect
import re
import sys

import jax
import pytest
from conftest import ROOT

import jaxgd
from jaxgd.model.formula import FUNCTIONS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return FENCE.sub("", text_of(page))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    slugs = [
        re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    ]
    return {f"{slug}-{seen}" if (seen := slugs[:at].count(slug)) else slug for at, slug in enumerate(slugs)}


def names_in_code(page):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", prose_of(page)))))


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty folder, with JAX's settings restored and the figures closed afterwards."""
    monkeypatch.chdir(tmp_path)
    before = dict(jax.config.values)
    yield
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.slow
@each_page
def test_examples_run(page, sandbox):
    text, namespace = text_of(page), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        if block[1] == "python":
            above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's own line
            exec(compile(above + block[2], str(page), "exec"), namespace)


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if not re.match(r"[a-z]+:", link):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or target.suffix != ".md" or anchor in anchors_of(target), link


def test_reference_has_every_public_name_and_argument():
    public = [getattr(jaxgd, name) for name in jaxgd.__all__]
    arguments = {name for item in public if inspect.isfunction(item) for name in inspect.signature(item).parameters}
    assert not {*jaxgd.__all__, *arguments} - names_in_code(ROOT / "docs" / "api.md")


def test_every_function_of_formulas_is_listed():
    assert not set(FUNCTIONS) - names_in_code(ROOT / "docs" / "formulas.md")
