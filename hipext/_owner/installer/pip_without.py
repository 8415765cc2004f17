"""pip, with each requirement on some names taken as met. Arguments: the names, joined by commas, and then pip's own.

uv has overrides for this, and pip has nothing: no stub's version could meet both `==1` and `==2`. So this file,
alone in hipext, reaches into pip. It runs by itself, and only for a dry run.
"""

import sys
from importlib import import_module
from typing import Any

_NAMES = sys.argv.pop(1).split(",")


def _without_them(requirements: Any) -> list[Any]:
    canonical = import_module("pip._vendor.packaging.utils").canonicalize_name
    return [one for one in requirements if canonical(one.name or "") not in _NAMES]


try:
    distribution = import_module("pip._internal.metadata").select_backend().Distribution
    resolver = import_module("pip._internal.resolution.resolvelib.resolver").Resolver
    dependencies, resolve = distribution.iter_dependencies, resolver.resolve
except (ImportError, AttributeError):
    sys.exit("error: hipext cannot leave a package out with this release of pip. Install pip 26, or update hipext.")
distribution.iter_dependencies = lambda *given, **options: _without_them(dependencies(*given, **options))
resolver.resolve = lambda self, roots, *given, **options: resolve(self, _without_them(roots), *given, **options)
sys.exit(import_module("pip._internal.cli.main").main(sys.argv[1:]))
