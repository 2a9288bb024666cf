"""The rules of the house that import-linter can't see. `docs/architecture.md` states them."""

import ast
import re
import subprocess
import sys
from collections import Counter

from support import ROOT

from fpray.analysis.queries import named_queries
from fpray.core.rows import declared_columns
from fpray.families import FAMILIES, all_families
from fpray.recursion import rows as general_rows
from fpray.recursion.loop import Outcome

PACKAGE = ROOT / "fpray"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields"}
DOCUMENTED_BY_PYTHON = {"_exit"}


def strings(tree):
    """All text in the code, other than docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
    return [node.value for node in constants if isinstance(node.value, str)]


def words_of_families():
    """Their kinds, their own tables and their own columns, as far as no other part of fpray has the same word."""
    general = [general_rows.TraceRow, general_rows.StepRow, general_rows.ControlRow, general_rows.SampleRow]
    row_types = [row_type for family in all_families().values() for row_type in family.rows]
    tables = {row_type.table for row_type in row_types} - {row_type.table for row_type in general}
    columns = {column for row_type in row_types for column in declared_columns(row_type)}
    compound_columns = {column for column in columns if "_" in column}
    general_columns = {column for row_type in general for column in declared_columns(row_type)}
    general_words = {
        *general_columns,
        *Outcome,
        "features",
        "kept_share",
    }  # `summary` has the last, whatever the family.
    return {*FAMILIES, *tables, *compound_columns, "latents", "prototype"} - general_words


def test_nothing_outside_families_names_one():
    forbidden = words_of_families()
    assert {"sae", "audit_pairs", "cut_off", "final_kept_share"} <= forbidden
    outside = {path: " ".join(strings(tree)) for path, tree in TREES.items() if path.parts[0] != "families"}
    for path in (PACKAGE / "analysis").glob("*.sql"):
        outside[path.name] = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
    for path, text in outside.items():
        assert not forbidden & set(re.findall(r"\w+", text)), path


def test_nothing_outside_a_familys_folder_imports_from_it():
    for path, tree in TREES.items():
        imported = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        kinds = {module.split(".")[2] for module in imported if module.startswith(tuple(FAMILIES.values()))}
        assert kinds <= set(path.parts[1:2]), path


def private_parts(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr
        if isinstance(node, ast.ImportFrom):
            yield from [*(node.module or "").split("."), *(alias.name for alias in node.names)]
        if isinstance(node, ast.Import):
            yield from (part for alias in node.names for part in alias.name.split("."))


def test_only_a_librarys_own_module_touches_its_private_parts():
    for path, tree in TREES.items():
        private = {name for name in private_parts(tree) if name.startswith("_") and not name.endswith("__")}
        if not path.stem.endswith("_internals"):
            assert private <= NAMED_TUPLE_METHODS | DOCUMENTED_BY_PYTHON, path
        assert "unittest" not in private_parts(tree), path


def test_every_public_class_and_function_says_what_it_is_for():
    for path, tree in TREES.items():
        definitions = [node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
        silent = [node.name for node in definitions if not node.name.startswith("_") and not ast.get_docstring(node)]
        assert not silent, path


def test_no_two_classes_have_one_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_settings_and_queries_need_no_torch():
    code = "import sys, fpray.api; fpray.families.all_families(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_top_level_analysis_has_every_named_query():
    linked = {path.stem: path.read_text(encoding="utf-8") for path in (ROOT / "analysis").iterdir()}
    assert linked == {name: file.read_text(encoding="utf-8") for name, file in named_queries().items()}
