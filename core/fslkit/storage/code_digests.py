"""Digests of a class's code, which invalidate cached results when it is edited. Comments are ignored."""

import ast
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from torch import Tensor


def compute_code_digest(cls: type) -> str:
    """Return a digest of `cls` and of what it uses from its own package or script."""
    module = sys.modules.get(cls.__module__)
    is_importable = cls.__module__ != "__main__" and getattr(module, cls.__qualname__, None) is cls
    if is_importable and str(getattr(module, "__file__", "")).endswith(".py"):
        return _compute_source_digest(cls)
    return _hash_parts(_BytecodeWalker(_get_package(cls.__module__)).iterate_parts(cls))


def _hash_parts(parts: Iterator[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


def _get_package(module: str | None) -> str:
    return (module or "").partition(".")[0]


@cache
def _compute_source_digest(cls: type) -> str:
    """Hash the ASTs of the module of `cls` and its imports within the package. Cached, as the loaded code is."""
    trees, pending = dict[str, str](), [cls.__module__]
    while pending:
        if (name := pending.pop()) in trees or _get_package(name) != _get_package(cls.__module__):
            continue
        trees[name] = ""
        with suppress(ImportError, SyntaxError, ValueError, OSError):  # `name` may be an attribute, not a module
            if (spec := importlib.util.find_spec(name)) and spec.origin and spec.origin.endswith(".py"):
                trees[name] = ast.dump(tree := ast.parse(Path(spec.origin).read_bytes()))
                pending += _iterate_imports(tree, spec.parent)
    return _hash_parts(trees[name] for name in sorted(trees))


def _iterate_imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (base := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{base}.{each.name}" for each in node.names)


class _BytecodeWalker:
    """Walks bytecode and the values that it names, since a notebook keeps no source for a class."""

    def __init__(self, package: str) -> None:
        self.package, self.visited = package, dict[int, object]()

    def iterate_parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, int | float | str | bytes | Path | None):
            yield repr(value)
        elif id(value) not in self.visited:
            self.visited[id(value)] = value
            for each in self._list_children(value):
                yield from self.iterate_parts(each)

    def _list_children(self, value: Any) -> list[object]:
        if isinstance(value, tuple | list | dict | set | frozenset):
            members = value.items() if isinstance(value, dict) else value
            return sorted(members, key=repr) if isinstance(value, set | frozenset) else list(members)
        if isinstance(value, type):
            own = vars(value).items() if _get_package(value.__module__) == self.package else ()
            return [value.__name__, *value.__bases__, sorted(each for each in own if _is_user_defined(value, each[0]))]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property | partial):
            return [value.func, getattr(value, "args", ()), getattr(value, "keywords", ())]
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return [value.__wrapped__ if isinstance(value, staticmethod | classmethod) else wrapped]
        if isinstance(value, FunctionType):
            if _get_package(value.__module__) != self.package:
                return [value.__module__, value.__qualname__]
            closure = [each.cell_contents for each in value.__closure__ or ()]
            return [
                value.__defaults__,
                value.__kwdefaults__,
                closure,
                _list_code_parts(value.__code__, value.__globals__),
            ]
        if hasattr(type(value), "state_dict"):
            return [type(value), value.state_dict()]
        if isinstance(value, np.ndarray | Tensor):
            array = value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value
            return [hashlib.sha256(array.tobytes()).digest()]
        return [type(value), vars(value)] if _is_own_object(value, self.package) else []


def _is_own_object(value: object, package: str) -> bool:
    return _get_package(type(value).__module__) == package and hasattr(value, "__dict__")


def _list_code_parts(code: CodeType, names: dict[str, object]) -> list[object]:
    constants = [_list_code_parts(each, names) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code, code.co_names, constants, [names.get(name) for name in code.co_names]]


def _is_user_defined(cls: type, name: str) -> bool:
    """Whether the attribute `name` was defined by the class's author, and not generated by Python or attrs."""
    own = ("__call__", "__attrs_post_init__", *(() if "__attrs_attrs__" in vars(cls) else ("__init__",)))
    return name in own or not name.startswith("__")
