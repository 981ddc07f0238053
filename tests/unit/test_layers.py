"""Imports point one way."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

# Each may import only from those after it.
LAYERS = [
    "einwire_server.rpc",
    "einwire_server.runtime",
    "einwire_server.cluster",
    "einwire_server.backends",
    "einwire_server.plan",
    "einwire.wire",
    "einwire.tensor",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(root, layer):
    (folder,) = root.glob(f"*/{layer.replace('.', '/')}")
    imported = {
        resolve_name("." * node.level + (node.module or ""), layer)
        for path in folder.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
    }
    above = (*LAYERS[: LAYERS.index(layer)], "einwire._")
    assert [name for name in imported if name.startswith(above)] == []


def test_the_client_loads_nothing_of_the_server():
    script = "import sys, einwire._cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"einwire_server", "opt_einsum", "cotengra", "psutil", "cupy"} & set(loaded)
