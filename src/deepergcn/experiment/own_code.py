"""Hashes of the user's source code for each `_target_`, so that edited code reuses no result."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hydra.utils import get_object

from deepergcn.results.config_keys import is_library_target

# The file and content of each of the user's modules when this process first hashed it.
_hashed_modules: dict[str, tuple[Path, bytes]] = {}


def hash_own_code(config: Mapping[str, Any]) -> dict[str, str]:
    """The entries to add to a flat config: `GROUP.source` for each `GROUP._target_` of the user's."""
    hashes = {}
    for key, value in config.items():
        is_target = key.endswith("._target_") and value is not None
        targets = [str(value)] if is_target else _find_nested_targets(value)
        if sources := [source for target in targets for source in _read_sources(target)]:
            source_key = key.removesuffix("._target_") + ".source"
            while source_key in config:  # an argument of that name
                source_key += "_"
            # One file hashes as it did in the first release.
            digests = (hashlib.sha256(source).digest() for source in sources)
            content = sources[0] if len(sources) == 1 else b"".join(digests)
            hashes[source_key] = hashlib.sha256(content).hexdigest()[:10]
    return hashes


def unload_edited_modules() -> None:
    """Make the next import read the user's modules again, if one has changed since it was hashed.

    Otherwise a notebook would train the code that it imported earlier under the hash of the edited file.
    """
    if any(not path.is_file() or path.read_bytes() != source for path, source in _hashed_modules.values()):
        for name in _hashed_modules:
            # Python matches cached bytecode by the source's size and its time in whole seconds.
            spec = getattr(sys.modules.pop(name, None), "__spec__", None)
            if spec and spec.cached and spec.cached != spec.origin:
                with suppress(OSError):
                    Path(spec.cached).unlink()
        _hashed_modules.clear()
        importlib.invalidate_caches()


def _find_nested_targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _find_nested_targets(item)


def _read_sources(target: str) -> list[bytes]:
    """The files that define the target, and those of the user's that they import, in a fixed order."""
    try:
        definition = get_object(target)
    except ImportError, ValueError:
        return []  # building the run reports it
    if is_library_target(target):
        return []
    module_name = getattr(definition, "__module__", None) or ""
    pending = [module_name, *_list_parent_names(target)]
    sources: dict[str, bytes] = {}
    if module_name in sys.modules and not _find_source_file(module_name):
        sources[""] = repr(list(_describe_definition(definition, module_name, pending, set()))).encode()
    visited = set()
    while pending:
        if (name := pending.pop()) in visited or is_library_target(name):
            continue
        visited.add(name)
        path = _find_source_file(name)
        if path is None or (_is_installed(path) and name != module_name):
            continue
        source = path.read_bytes()
        if source.strip():
            sources[name] = source
        if not _is_installed(path):
            pending += _find_imports(source, name if path.stem == "__init__" else name.rpartition(".")[0])
            if name not in ("__main__", "__mp_main__"):
                _hashed_modules.setdefault(name, (path, source))
    # By content: a worker knows the main script under a second name.
    return sorted(set(sources.values()))


def _list_parent_names(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


@cache
def _find_imports(source: bytes, package: str) -> list[str]:
    """Every name that the source may import as a module, inside functions too."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return []  # an extension module, or a file that is never imported
    names = []
    for node in ast.walk(tree):
        with suppress(ImportError):  # a relative import outside any package
            match node:
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{base}.{alias.name}" for alias in node.names]
                case ast.Call(
                    func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name)), *_],
                ):
                    names.append(importlib.util.resolve_name(name, package))
    return [parent for name in names for parent in _list_parent_names(name)]


def _find_source_file(name: str) -> Path | None:
    file_name = getattr(sys.modules.get(name), "__file__", None)
    if file_name is None and (spec := _find_spec(name)) and spec.has_location:
        file_name = spec.origin
    return Path(file_name) if file_name and Path(file_name).is_file() else None


def _find_spec(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this imports no parent package."""
    parent_name, _, child_name = name.rpartition(".")
    if not parent_name:
        with suppress(ImportError, ValueError):
            return importlib.util.find_spec(name)
    elif (parent := _find_spec(parent_name)) and parent.submodule_search_locations:
        if (spec := PathFinder.find_spec(child_name, list(parent.submodule_search_locations))) is None:
            return None
        if not spec.has_location:  # a namespace package, whose search path would look for its parent
            directories = (Path(path, child_name) for path in parent.submodule_search_locations)
            spec.submodule_search_locations = [str(path) for path in directories if path.is_dir()]
        return spec
    return None


@cache
def _is_installed(path: Path) -> bool:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    is_in_root = any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)
    return is_in_root or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _describe_definition(
    value: Any, module_name: str, imports: list[str], visited: set[int]
) -> Iterator[Any]:
    """The bytecode and constants of a definition without a file, as in a notebook, and of what it uses.

    The other modules that it uses are appended to `imports`.
    """
    children: list[Any] = []
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif id(value) in visited:
        return
    elif isinstance(value, tuple | list):
        children = list(value)
    elif isinstance(value, dict):
        children = [*value.keys(), *value.values()]
    elif isinstance(value, CodeType):
        children = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, ModuleType):
        imports.append(value.__name__)
    elif isinstance(value, staticmethod | classmethod | property):
        children = [value.fget if isinstance(value, property) else value.__func__]
    elif not isinstance(value, type | FunctionType):
        yield type(value).__name__
    elif value.__module__ != module_name:
        imports.append(value.__module__)
        yield value.__qualname__
    elif isinstance(value, type):
        members = (member for name, member in vars(value).items() if callable(member) or name[:2] != "__")
        children = [*value.__bases__, *members]
    else:
        used = inspect.getclosurevars(value)
        children = [value.__code__, value.__defaults__, value.__kwdefaults__]
        children += [item for _, item in sorted({**used.globals, **used.nonlocals}.items())]
    if isinstance(value, type | FunctionType | list | dict):
        visited.add(id(value))
    for child in children:
        yield from _describe_definition(child, module_name, imports, visited)
