import ast

import pytest
from helpers import ROOT

LAYERS = ["models", "serving", "components", "pipeline"]  # each may import those before it
NOT_IN_MODELS = ("apache_beam", "tfx", "pathlib", "pyarrow")


def imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                yield from (
                    (path.name, f"{getattr(node, 'module', '')}.{name.name}".lstrip(".")) for name in node.names
                )


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    above = tuple(f"nextclick.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]) + NOT_IN_MODELS * (
        layer == "models"
    )
    found = list(imports(layer))
    assert found
    assert [(file, name) for file, name in found if name.startswith(above)] == []


def test_tensorflow_recommenders_stays_in_one_module():
    assert {
        file for layer in LAYERS for file, name in imports(layer) if name.startswith("tensorflow_recommenders")
    } == {"gru.py"}
