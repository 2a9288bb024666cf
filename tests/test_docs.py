"""The manual against the code: its keys and their defaults, its columns, jobs, commands, queries, paths and links."""

import re
from dataclasses import MISSING, fields, is_dataclass
from typing import get_args, get_type_hints

import columns
import pytest
from ruamel.yaml import YAML
from support import ROOT

from fpray.analysis.queries import named_queries
from fpray.analysis.rows import ExperimentRow
from fpray.cli.commands import app
from fpray.core.rows import Row
from fpray.families import all_families, family
from fpray.families.features.explainers.settings import DEFAULT_GAMMA, Single
from fpray.job.sweep import expand
from fpray.job.validate import validate
from fpray.recursion import rows as general_rows

PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = "\n".join(PAGES.values())
OF_EVERY_JOB = ["jobs", "clusters"]
FEATURES_PAGES = ["features", "own-model", "certificates", "verdict", "truth", "curves"]
JOBS = {
    "features": (family("features").job, FEATURES_PAGES),
    "audit": (family("features").staged_jobs["audit"], ["audit", *FEATURES_PAGES]),
    "prototypes": (family("prototypes").job, ["prototypes", "own-model", "certificates"]),
    "sae": (family("sae").job, ["sae"]),
    "rules": (family("rules").job, ["rules", "own-model", "certificates"]),
    "rationales": (family("rationales").job, ["rationales", "jobs", "sae"]),
    "features-training": (family("features").training_job, ["features#Training"]),
    "prototypes-training": (family("prototypes").training_job, ["prototypes#Training", "features#Training"]),
    "sae-training": (family("sae").training_job, ["sae#Training", "sae"]),
}
"""Each sort of job, and where its keys must stand. Of two pages that have a key, the first counts."""
KEYS_UNDER = {"key": "", "keys": "properties.", "its own keys": "explainer."}
"""The headings of the columns that define keys, and the block that those keys are in. So is a heading `BLOCK.`."""


def settings_in(annotation):
    if is_dataclass(annotation):
        return [annotation]
    return [settings for inner in get_args(annotation) for settings in settings_in(inner)]


def defaults_by_key(settings, prefix=""):
    """Every dotted key that takes a value, with each default that it has. A combination's parts repeat no keys."""
    defaults = {}
    hints = get_type_hints(settings)
    for field in fields(settings):
        key = prefix + field.name
        blocks = [] if field.name == "of" else settings_in(hints[field.name])
        for block in blocks:
            for inner_key, inner_defaults in defaults_by_key(block, f"{key}.").items():
                defaults.setdefault(inner_key, []).extend(inner_defaults)
        if not blocks:
            defaults[key] = [] if field.default in (MISSING, None) else [field.default]
    return defaults


def tables(place):
    """Each row of each table at `PAGE#SECTION`, by heading. A page without a section means all but its training."""
    name, _, section = place.partition("#")
    before, _, training = PAGES[ROOT / "docs" / f"{name}.md"].partition("\n## Training\n")
    for table in re.findall(r"(?m)(?:^\|.*\n)+", training if section else before):
        headings, _, *lines = [
            [cell.strip() for cell in line.split(" |")] for line in re.findall(r"(?m)^\|(.*)", table)
        ]
        yield from (dict(zip(headings, line, strict=False)) for line in lines)


def documented_keys(places):
    """The dotted keys that these places define, each with the text of its default if it has one to itself."""
    defaults = {}
    for row in (row for place in places for row in tables(place)):
        for heading, cell in row.items():
            block = heading.strip("`") if heading.endswith(".`") else KEYS_UNDER.get(heading)
            keys = re.findall(r"`([\w.]+)`(?: \(([^)]*)\))?", cell) if block is not None else []
            for key, in_brackets in keys:
                own_default = row.get("default") if len(keys) == 1 else None
                defaults.setdefault(block + key, in_brackets or own_default)
    return defaults


def literal(text):
    """The value of a default that is written as one, and otherwise None."""
    if text and re.fullmatch(r"`[\w+-]+`|-?\d[\d,.e-]*|true|false", text):
        return YAML(typ="safe").load(text.strip("`").replace(",", ""))
    return None


def test_every_sort_of_job_is_checked():
    sorts = {job for its in all_families().values() for job in (its.job, its.training_job, *its.staged_jobs.values())}
    assert sorts - {None} == {job for job, _ in JOBS.values()}


@pytest.mark.parametrize("sort", JOBS)
def test_every_key_stands_in_a_table_of_its_own_jobs_pages_with_its_default(sort):
    job, places = JOBS[sort]
    documented = documented_keys([*places, *OF_EVERY_JOB])
    declared = defaults_by_key(job)
    tags = {"explainer.name", "properties.name"}  # Their values are the first columns of tables.
    assert declared.keys() - documented.keys() - tags == set()
    for key in declared.keys() & documented.keys():
        written = literal(documented[key])
        if written is not None and declared[key]:
            assert written in declared[key], key


def test_each_explainers_row_has_its_own_defaults():
    blocks = {get_args(get_type_hints(block)["name"])[0]: block for block in get_args(Single)}
    compared = 0
    for row in tables("features"):
        block = blocks.get(row.get("`explainer.name`", "").strip("`"))
        for key, number in re.findall(r"`(\w+)` \((\d[\d.e-]*)", row["its own keys"] if block else ""):
            default = DEFAULT_GAMMA if key == "gamma" else getattr(block, key)
            assert default == float(number), (block, key)
            compared += 1
    assert compared >= 7


def test_every_dotted_key_of_the_manual_exists():
    declared = {key for job, _ in JOBS.values() for key in defaults_by_key(job)}
    blocks = {key.rpartition(".")[0] for key in declared}
    written = set(re.findall(r"`((?:data|model|explainer|training|resources|audit|verdict)\.\w[\w.]*)", TEXT))
    no_keys = {"model.json", "model.safetensors", "model.layers.23.mlp"}
    assert len(written) > 40 and {key.rstrip(".") for key in written} - declared - blocks - no_keys == set()


def test_the_tables_of_columns_are_those_of_the_row_types():
    general = [value for value in vars(general_rows).values() if isinstance(value, type) and Row in value.__mro__[1:]]
    own = [row_type for its_family in all_families().values() for row_type in its_family.rows]
    shown = [columns.row_type_named(place[2]) for place in columns.PLACE.finditer(TEXT)]
    assert set(shown) == {ExperimentRow, *general, *own}
    assert [path.name for path, page in PAGES.items() if columns.with_tables(page) != page] == [], "Run `make docs`."


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py|\.sql)?)`", PAGES[ROOT / "docs" / "architecture.md"])
    in_a_run_or_a_family = {"traces/", "steps/", "sql/"}
    homes = [ROOT, ROOT / "fpray", *(ROOT / "fpray" / layer for layer in ("families", "models", "inputs"))]
    missing = {path for path in paths if not any((home / path).exists() for home in homes)}
    assert len(paths) > 40 and missing <= in_a_run_or_a_family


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
