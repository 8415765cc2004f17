"""`hipext run` puts this folder on PYTHONPATH, and `hipext enable` on `sys.path`. So Python runs this as it starts.

That may be any Python, with or without hipext. So this file imports nothing, and waits for torch or a build.
"""

import os
import sys

if "HIPEXT_RUN" not in os.environ:  # After `hipext enable`.
    from hipext._owner.shim.environment import for_command

    os.environ.update(for_command(os.environ))

_IS_OWN_CALL = bool(os.environ.pop("HIPEXT_RUN_OWN_CALL", None))
_FOLDERS = os.environ["HIPEXT_RUN"].split(os.pathsep)
_HANDLERS = {"torch": "questions", "torch.utils.cpp_extension": "cpp_extension"}
_EARLY_HOOKS = ("get_requires_for_build_", "prepare_metadata_for_build_")
_HOOKS = (*_EARLY_HOOKS, "build_wheel", "build_editable", "build_sdist")


def _hipext_module(name):  # type: ignore[no-untyped-def]
    from importlib import import_module
    from importlib.util import find_spec

    spec = find_spec("hipext")
    if not (spec and spec.origin):  # The command's Python is not the one that hipext is installed in.
        sys.path.append(_FOLDERS[0])
        try:
            import_module("hipext._owner.shim.borrowing").borrow_from(_FOLDERS)
        finally:
            sys.path.pop()
    return import_module("hipext._owner.shim." + name)


class _AfterImport:
    """Gives a module to hipext once Python has run it in the usual way."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name not in _HANDLERS:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin:
            loader = spec.loader
            run_module = loader.exec_module  # type: ignore[union-attr]

            def exec_module(module):  # type: ignore[no-untyped-def]
                if module.__name__ != name:  # An archive's modules share one loader.
                    return run_module(module)
                vars(loader).pop("exec_module", None)
                run_module(module)
                with _hipext_module("crashes").reporting():  # type: ignore[no-untyped-call]
                    return _hipext_module(_HANDLERS[name]).attach(module)  # type: ignore[no-untyped-call]

            loader.exec_module = exec_module  # type: ignore[union-attr,method-assign]
        return spec


def _run_users_own() -> None:
    """Where there is none, `site` takes the ImportError as it would have without this file."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


def _program(script: str) -> str:
    """A module stands where `sys.argv` has "-m"."""
    return sys.orig_argv[-len(sys.argv)] if script == "-m" else os.path.basename(script).rstrip("0123456789.")


def _join_build() -> None:
    script = getattr(sys, "argv", [""])[0]
    code = " ".join(getattr(sys, "orig_argv", ())) if script == "-c" else ""
    # How uv calls a build backend, how pip does, and how an older pip runs a setup.py.
    is_from_uv = " as backend\n" in code and any(hook in code for hook in _HOOKS)
    if is_from_uv or os.path.basename(script) == "_in_process.py" or "<pip-setuptools-caller>" in code:
        call = code + " ".join(sys.argv[:2])
        is_build = not any(hook in call for hook in _EARLY_HOOKS)
        _hipext_module("entry").start_hook(is_editable="editable" in call, is_build=is_build)  # type: ignore[no-untyped-call]
    elif os.path.basename(script) == "setup.py":
        _hipext_module("entry").start_script(script)  # type: ignore[no-untyped-call]
    elif _program(script) in ("pip", "-mpip", "__pip-runner__.py"):
        _hipext_module("notices").share_stderr()  # type: ignore[no-untyped-call]
        if not _IS_OWN_CALL:
            _hipext_module("entry").start_pip(_FOLDERS)  # type: ignore[no-untyped-call]


_is_active = bool(_FOLDERS[0]) and sys.version_info[:2] >= (3, 10)
if _is_active:
    sys.meta_path.insert(0, _AfterImport())
try:
    _run_users_own()
finally:
    if _is_active:
        _join_build()
