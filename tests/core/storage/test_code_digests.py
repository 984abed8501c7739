import importlib
import sys
from pathlib import Path

import pytest

from fslkit.storage.code_digests import compute_code_digest

CELLS = [
    "class C:\n    @torch.no_grad()\n    def f(self): return {}",
    "class C:\n    @staticmethod\n    def f(): return {}",
    "class C:\n    @functools.cached_property\n    def f(self): return {}",
    "class C:\n    def f(self, *, k={}): return k",
    "T = dict(k=[{}])\nclass C:\n    def f(self): return T",
    "T = torch.tensor({})\nclass C:\n    def f(self): return T",
    "def make(k):\n    class C:\n        def f(self): return k\n    return C\nC = make({})",
    "@functools.cache\ndef g(): return {}\nclass B:\n    def f(self): return g()\nclass C(B): pass",
    "class Part:\n    def __init__(self): self.k = {}\nclass C:\n    def f(self): return Part()",
]


@pytest.mark.parametrize("cell", CELLS)
def test_edit_in_a_notebook_changes_the_digest(cell):
    def compute_digest(value):
        exec("import functools, torch\n" + cell.format(value), names := {"__name__": "__main__"})
        return compute_code_digest(names["C"])

    assert compute_digest(1) == compute_digest(1) != compute_digest(2)


def test_edit_in_a_package_changes_the_digest_only_in_what_the_class_imports(tmp_path, monkeypatch):
    def compute_digest(**files):
        for name, text in files.items():
            Path(f"edited/{name}.py").write_text(text)
        for name in [each for each in sys.modules if each.startswith("edited")]:
            del sys.modules[name]
        return compute_code_digest(importlib.import_module("edited.main").C)

    Path("edited").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    first = compute_digest(__init__="", main="from . import helper\nclass C: pass", helper="K = {'a': 1}", other="")
    assert compute_digest(other="K = 2", helper="K = {'a': 1}  # a remark") == first
    assert compute_digest(helper="K = {'a': 2}") != first
