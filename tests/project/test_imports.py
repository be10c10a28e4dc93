"""The layers of the package. Imports inside functions, imports for annotations and cimports all count."""

import ast
import functools
import graphlib
import re
from typing import NamedTuple

import pytest
from support import ROOT

# Each part may import those of later rows, and none of its own row.
LAYERS = [
    {"__main__"},
    {"compat", "torch", "capi", "_released", "_survey"},
    {"__init__"},
    {"_api"},
    {"_compile"},
    {"_schedule", "_cudnn", "_kernels"},
    {"reference"},
    {"_ops"},
    {"_graph", "_runtime"},
    {"_backend"},
]
# These see no more of the core than this.
DOORS = {"compat": {"cudnn_fe", "cudnn_fe._api.dialect"}, "torch": {"cudnn_fe"}}
# The package offers its public subpackages as attributes, and loads each when it is first asked for.
ON_DEMAND = {("cudnn_fe", "cudnn_fe.compat"), ("cudnn_fe", "cudnn_fe.torch")}
CYTHON_IMPORT = re.compile(r"^ *((?:from \S+ )?)c?import (\([^)]*\)|[^#\n]*)", re.MULTILINE)


class Import(NamedTuple):
    importer: str
    module: str
    name: str  # empty if the module itself is imported


def statements(path):
    text = path.read_text()
    if path.suffix != ".py":
        text = "\n".join(f"{source}import {names}" for source, names in CYTHON_IMPORT.findall(text))
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, (ast.Import, ast.ImportFrom))]


@functools.cache
def imports_among(folder, root):
    """The imports from one module of a folder to another, for a folder whose modules are named from `root`."""
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".pyx", ".pxd")]
    names = {path: ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for path in paths}
    modules, found = set(names.values()), []
    for path, importer in names.items():
        for statement in statements(path):
            assert not getattr(statement, "level", 0), f"{path} has a relative import"
            source = getattr(statement, "module", None)
            for alias in statement.names:
                whole = f"{source}.{alias.name}" if source else alias.name
                if whole in modules:
                    found.append(Import(importer, whole, ""))
                elif source in modules:
                    found.append(Import(importer, source, alias.name))
    return [x for x in found if x.importer != x.module and x[:2] not in ON_DEMAND]


def part_of(module):
    return [*module.split("."), "__init__"][1]


def between_parts():
    return [x for x in imports_among(ROOT / "cudnn_fe", ROOT) if part_of(x.importer) != part_of(x.module)]


def cycle_in(imports):
    order = graphlib.TopologicalSorter()
    for importer, module, _ in imports:
        order.add(importer, module)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]


def test_imports_run_one_way():
    rows = {part: row for row, parts in enumerate(LAYERS) for part in parts}
    assert [x for x in between_parts() if rows[part_of(x.importer)] >= rows[part_of(x.module)]] == []


def test_no_part_takes_a_private_name_of_another():
    assert [x for x in between_parts() if x.name.startswith("_") and not x.name.startswith("__")] == []


def test_other_spellings_of_the_api_keep_to_their_doors():
    assert [x for x in between_parts() if x.module not in DOORS.get(part_of(x.importer), {x.module})] == []


@pytest.mark.parametrize(("folder", "root"), [("cudnn_fe", "."), ("bench", "bench")])
def test_no_files_import_each_other_in_a_circle(folder, root):
    imports = imports_among(ROOT / folder, ROOT / root)
    assert len(imports) > 20
    assert cycle_in(imports) is None


def test_a_circle_is_seen_through_every_form_of_import(tmp_path):
    sources = {
        "__init__.py": "def later():\n    import p.a as a",
        "a.py": "if TYPE_CHECKING:\n    from p.b import B",
        "b.pxd": "from p cimport c as sea  # a comment",
        "c.pyx": "cdef f():\n    from p.d import (\n        D,\n    )",
        "d.pyx": "cimport cython, p.e",
        "e.py": "from p import later",
    }
    (tmp_path / "p").mkdir()
    for name, text in sources.items():
        (tmp_path / "p" / name).write_text(text)
    assert set(cycle_in(imports_among(tmp_path / "p", tmp_path))) == {"p", "p.a", "p.b", "p.c", "p.d", "p.e"}
