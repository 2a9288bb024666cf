"""The manual against the code: its links, its jobs, and the keys, commands and queries that it must name."""

import re
from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import pytest
from ruamel.yaml import YAML
from support import ROOT

from fpray.cli.commands import app
from fpray.families import FAMILIES, family
from fpray.families.features.audit.settings import AuditJob
from fpray.job.sweep import expand
from fpray.job.validate import validate
from fpray.store.views import named_queries

PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = "\n".join(PAGES.values())


def keys(annotation):
    if not is_dataclass(annotation):
        return {key for inner in get_args(annotation) for key in keys(inner)}
    hints = get_type_hints(annotation)
    return {key for field in fields(annotation) for key in (field.name, *keys(hints[field.name]))}


def test_every_key_of_the_schema_is_in_the_manual():
    schema = set().union(*(keys(job) for kind in FAMILIES for job in family(kind)), keys(AuditJob))
    written = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", TEXT, re.DOTALL))))
    assert len(schema) > 80 and schema - written == set()


def test_every_dotted_key_of_the_manual_is_in_the_schema():
    schema = set().union(*(keys(job) for kind in FAMILIES for job in family(kind)), keys(AuditJob))
    written = re.findall(r"`(?:data|model|explainer|training|resources|audit)\.(\w+)", TEXT)
    assert len(written) > 40 and set(written) - schema - {"json", "safetensors", "eval"} == set()


def test_the_manuals_yaml_is_valid():
    blocks = [YAML(typ="safe").load(block) for block in re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)]
    usual = {"kind": "features", "data": {"source": "-"}, "model": {"source": "-"}, "explainer": {"name": "lrp"}}
    for block in blocks:
        for point in expand(block if "model" in block else usual | block, {}):
            validate(point, training="training" in point)
    assert len(blocks) > 5


def test_every_command_and_query_is_in_the_manual():
    commands, queries = (PAGES[ROOT / "docs" / name] for name in ("commands.md", "sql.md"))
    assert [
        c.callback.__name__ for c in app.registered_commands if f"`fpray {c.callback.__name__}" not in commands
    ] == []
    assert [name for name in named_queries() if f"`{name}`" not in queries] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        headings = [
            re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-")
            for h in re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
        ]
        assert target.exists() and (not anchor or anchor in headings), f"{file}#{anchor}"
