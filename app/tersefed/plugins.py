"""Users' own code: tasks, methods and codecs. Only a machine's owner names it, never a job."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from tersefed_core.codecs import CODECS
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import InputError, suggest
from tersefed_core.methods import METHODS
from tersefed_core.methods.method import Method
from tersefed_core.tasks.agreement import TaskFactory

C = TypeVar("C", bound=type)

_registered: dict[str, type] = {}


def register(name: str) -> Callable[[C], C]:
    """Decorates a Codec or a Method, so that jobs can name it.

    Args:
        name: What a job gives as `method.name`, or as a codec before the colon.

    Example:
        @tersefed.register("optimistic")
        class Optimistic(tersefed.Method): ...
    """
    if not isinstance(name, str):
        raise InputError('Give the name that jobs will use: @tersefed.register("name").')

    def decorate(cls: C) -> C:
        if issubclass(cls, Codec):
            CODECS.register(name, cls)
        elif issubclass(cls, Method):
            METHODS.register(name, cls)
        else:
            raise InputError(f"{cls.__name__} must subclass tersefed.Codec or tersefed.Method.")
        _registered[name.lower()] = cls
        return cls

    return decorate


def load_module(source: str) -> ModuleType:
    """Imports FILE.py, or a module that is installed or lies in the working folder."""
    is_file = source.lower().endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"There is no file {source}. Check the path given to --task or --plugin.")
    folder = Path(source).resolve().parent if is_file else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename.startswith("<") else f" ({frame.filename}:{frame.lineno})"
        raise InputError(f"Cannot load {source}: {type(error).__name__}: {error}{place}") from None


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def load_task(task: TaskFactory | str | None) -> TaskFactory | None:
    if task is None:
        return None
    factory = _named(task) if isinstance(task, str) else task
    try:
        inspect.signature(factory).bind("site")
    except TypeError:
        raise InputError(
            "The task must be a function or a class that takes one argument, the site, as in "
            "`def task(site):` or `def __init__(self, site):`. Each site calls it."
        ) from None
    return factory


def _named(task: str) -> TaskFactory:
    source, _, name = task.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(
            f"--task needs MODULE:NAME or FILE.py:NAME, but got '{task}'. "
            "NAME is your function or class, as in mytask.py:task."
        )
    module = load_module(source)
    if not callable(getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{source} has no function or class '{name}'. {suggest(name, own)}")
    factory: TaskFactory = getattr(module, name)
    return factory


def source_of(definition: object) -> str:
    """The FILE.py or MODULE from which another process can load a function or a class."""
    name = getattr(definition, "__qualname__", "")
    module = sys.modules.get(getattr(definition, "__module__", ""))
    file = getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, name, None) is not definition:
        raise InputError(
            f"Other processes cannot import {name or definition}. Define it at the top level of "
            "a .py file, or use simulate."
        )
    return module.__name__ if module.__package__ and module.__name__ != "__main__" else str(file)


def task_reference(task: TaskFactory | str | None) -> str | None:
    if task is None or isinstance(task, str):
        return task
    return f"{source_of(task)}:{task.__name__}"


def loadable_plugins() -> list[str] | None:
    """The sources of all that this process registered, or None if it alone can have some."""
    if any(cls.__module__ == "__main__" for cls in _registered.values()):
        return None  # loading the script again would run it again
    try:
        return plugin_sources(list(_registered))
    except InputError:
        return None


def plugin_sources(names: list[str]) -> list[str]:
    """Where the methods and codecs of these names come from, if this process registered them."""
    return sorted({source_of(_registered[name]) for name in names if name in _registered})
