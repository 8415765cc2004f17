"""What `build_ext`'s options, or a project's own command, have told setuptools' compiler object."""

import os
import sys
import sysconfig
from typing import Any

import setuptools

from hipext._config.model import Extension
from hipext._setup.extension import read_extension


def _added_words(compiler: Any, *commands: str) -> list[str]:
    # setuptools supplies this module, which Python 3.12 dropped.
    from distutils.ccompiler import new_compiler
    from distutils.sysconfig import customize_compiler

    customize_compiler(untouched := new_compiler())
    for command in commands:
        usual = getattr(untouched, command, None) or []
        if added := [word for word in (getattr(compiler, command, None) or [])[1:] if word not in usual]:
            return added
    return []


def compiler_changes(compiler: Any) -> Extension:
    """They hold for every extension. Python's own folders, which setuptools always adds, are left out."""
    headers = [
        sysconfig.get_path("include"),
        sysconfig.get_path("platinclude"),
        os.path.join(sys.exec_prefix, "include"),
    ]
    libraries = [sysconfig.get_config_var("LIBDIR")]
    changes = setuptools.Extension(
        "build_ext",
        [],
        include_dirs=[folder for folder in compiler.include_dirs if folder not in headers],
        define_macros=[macro for macro in compiler.macros if len(macro) == 2],
        undef_macros=[macro[0] for macro in compiler.macros if len(macro) == 1],
        library_dirs=[folder for folder in compiler.library_dirs if folder not in libraries],
        libraries=list(compiler.libraries),
        runtime_library_dirs=list(compiler.runtime_library_dirs),
        extra_objects=list(compiler.objects),
        extra_link_args=_added_words(compiler, "linker_so_cxx", "linker_so"),
    )
    for_host: Any = {"cxx": _added_words(compiler, "compiler_so_cxx", "compiler_so")}
    changes.extra_compile_args = for_host
    return read_extension(changes)
