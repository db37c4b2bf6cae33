"""What runs inside, and beside, a Celery worker of the supervised fleet. There is a folder for each process."""

import sys
from importlib import import_module
from types import ModuleType

_MOVED = {
    "roundsman.node.run": "roundsman.node.task.run",
    "roundsman.node.programs": "roundsman.programs",
    "roundsman.node.programs.agent": "roundsman.programs.agent",
    "roundsman.node.programs.command": "roundsman.programs.command",
}
"""A result that was pickled under release 1 names its class by the path on the left."""


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module(_MOVED[self.__name__]), name)


for _path in _MOVED:
    sys.modules[_path] = _MovedModule(_path)
    sys.modules[_path].__path__ = []
