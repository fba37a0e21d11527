"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


LAYERS = [
    "tuner",
    "tuner.__main__",
    "tuner.cli tuner.hyperopt_bridge tuner.optuna_bridge tuner.sklearn_bridge",
    "tuner.compare tuner.fleet",
    "tuner.report",
    "tuner.loading",
    "tuner.oco",
    "tuner.studyfile",
    "tuner.optimize tuner.study tuner.results tuner.hints tuner.warm_start",
    "tuner.execution",
    "tuner.mirror",
    "tuner.answer",
    "tuner.storage",
    "tuner.samplers",
    "tuner.space",
    "tuner.errors tuner.findings tuner.hooks tuner.intervals tuner.notes tuner.outputs "
    "tuner.processes tuner.redaction tuner.trial",
    "oco_core",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("tuner", "oco_core")
    for path in (ROOT / package).rglob("*.py")
}


def imported(path):
    """The modules that a file imports, anywhere in it, and those of ours that it names in text."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node.func):
            found |= {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)} & {
                *MODULES
            }
    return found


def imports(path):
    return {name.partition(".")[0] for name in imported(path)}


def layer(module):
    folder = "oco_core" if module.startswith("oco_core") else ".".join(module.split(".")[:2])
    return next(at for at, folders in enumerate(LAYERS) if folder in folders.split())


def test_imports_point_down_the_layers():
    pairs = ((name, other) for name in MODULES for other in imported(MODULES[name]) & {*MODULES})
    assert [pair for pair in pairs if layer(pair[0]) > layer(pair[1])] == []


def test_the_import_graph_has_no_cycle():
    graph = {name: imported(path) & {*MODULES} - {name} for name, path in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def importers(package, *libraries):
    files = sorted((ROOT / package).rglob("*.py"))
    return [f.relative_to(ROOT).as_posix() for f in files if imports(f) & set(libraries)]


def test_oco_core_needs_only_torch_and_numpy():
    used = set().union(*map(imports, (ROOT / "oco_core").rglob("*.py")))
    assert used - sys.stdlib_module_names == {"oco_core", "torch", "numpy"}


def test_only_the_bridge_imports_oco_core():
    assert {path.split("/")[1] for path in importers("tuner", "oco_core")} == {"oco"}


@pytest.mark.parametrize(
    ("libraries", "place"),
    [
        (("botorch", "gpytorch"), "tuner/samplers/botorch/"),
        (("optuna",), "tuner/optuna_bridge/"),
        (("sklearn",), "tuner/sklearn_bridge.py"),
        (("mlflow",), "tuner/mirror/client.py"),
        (("dask", "distributed"), "tuner/execution/cluster.py"),
        (
            ("hyperopt",),
            ("tuner/hyperopt_bridge.py", "tuner/space/hyperopt/", "tuner/samplers/tpe.py"),
        ),
    ],
)
def test_each_heavy_library_is_imported_from_one_place(libraries, place):
    found = importers("tuner", *libraries)
    assert found
    assert [path for path in found if not path.startswith(place)] == []


def test_help_imports_nothing_heavy():
    script = """
import contextlib, sys
from tuner.cli.main import COMMANDS, main
for command in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(sys.stderr):
        main([*command, "--help"])
print(sorted({"torch", "mlflow", "botorch", "pandas", "matplotlib"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert "--switching-cost" in done.stderr
    assert done.stdout.strip() == "[]"
