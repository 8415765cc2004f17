"""`hipext run` puts this folder on PYTHONPATH, so every Python under it runs this file as it starts.

That may be any Python, with or without hipext. So this file imports nothing, and waits for torch or a build.
"""

import os
import sys

_VARIABLE = "HIPEXT_RUN"


def _hipext_module(name):  # type: ignore[no-untyped-def]
    from importlib import import_module
    from importlib.util import find_spec

    if not find_spec("hipext"):  # The command's Python is not the one that hipext is installed in.
        sys.path += os.environ[_VARIABLE].split(os.pathsep)
    return import_module("hipext._standin." + name)


class _AfterImport:
    """Gives a module to hipext once Python has run it in the usual way."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        handler = {"torch": "questions", "torch.utils.cpp_extension": "cpp_extension"}.get(name)
        if not handler:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin:
            run_module = spec.loader.exec_module  # type: ignore[union-attr]

            def exec_module(module):  # type: ignore[no-untyped-def]
                run_module(module)
                _hipext_module(handler).attach(module)  # type: ignore[no-untyped-call]

            spec.loader.exec_module = exec_module  # type: ignore[union-attr,method-assign]
        return spec


def _run_users_own() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def _join_build() -> None:
    script, *_ = getattr(sys, "argv", [""])
    code = " ".join(getattr(sys, "orig_argv", ())) if script == "-c" else ""
    # How pip calls a build backend, how uv does, and how an older pip runs a setup.py.
    if script.endswith("_in_process.py") or " as backend\n" in code or "<pip-setuptools-caller>" in code:
        _hipext_module("entry").start_hook(is_editable="editable" in code + " ".join(sys.argv[:2]))  # type: ignore[no-untyped-call]
    elif os.path.basename(script) == "setup.py":
        _hipext_module("entry").start_script(script)  # type: ignore[no-untyped-call]


_is_active = _VARIABLE in os.environ and sys.version_info[:2] >= (3, 10)
if _is_active:
    sys.meta_path.insert(0, _AfterImport())
try:
    _run_users_own()
finally:
    if _is_active:
        _join_build()
