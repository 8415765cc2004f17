"""`hipext ci`."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._archs.parse import split_words
from hipext._archs.target import Release
from hipext._build.checkout import Checkout, Description
from hipext._cli.common import Report, add_folder, open_project, with_setup_py
from hipext._cli.templates import TEMPLATES, add_source_option, hipext_requirement, write_new
from hipext._config.model import BACKENDS, VendorBlock
from hipext._errors import HipextError
from hipext._host.torch_install import dotted, release_of

_DEFAULTS = {"torch": "2.14", "cuda": "13.0", "rocm": "7.2", "python": "3.10,3.11,3.12,3.13,3.14"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    for name, default in _DEFAULTS.items():
        parser.add_argument(f"--{name}", action="append", metavar="VERSIONS", help=f"default: {default}")
    add_source_option(parser)


def _versions(arguments: argparse.Namespace, name: str, bounds: Sequence[SpecifierSet | None]) -> list[Release]:
    words = split_words(" ".join(getattr(arguments, name) or [_DEFAULTS[name]]))
    if not words or not all(re.fullmatch(r"\d{1,3}\.\d{1,3}", word, re.ASCII) for word in words):
        raise HipextError(f"--{name} takes versions such as {_DEFAULTS[name]}, not {' '.join(words)!r}.")
    kept = [word for word in words if all(bound is None or word in bound or f"{word}.99" in bound for bound in bounds)]
    if not kept:
        raise HipextError(f"the project accepts none of {name} {', '.join(words)}. Name others with --{name}.")
    return sorted(set(map(release_of, kept)))


def _matrix(checkout: Checkout, description: Description, arguments: argparse.Namespace) -> Iterator[dict[str, str]]:
    try:
        requires_python = SpecifierSet(str(checkout.pyproject.metadata.get("requires-python", "")))
    except InvalidSpecifier as error:
        raise HipextError(f"project.requires-python: {error}") from None
    for backend in BACKENDS:
        if not (extensions := description.project.for_backend(backend)):
            continue
        required = [section for section in extensions if not section.optional]
        torch_floors = [SpecifierSet(f">={dotted(e.stable_abi)}") for e in required if e.stable_abi]
        torches = _versions(
            arguments, "torch", [description.project.torch, checkout.pyproject.torch_dependency, *torch_floors]
        )
        python_floors = [SpecifierSet(f">={dotted(e.abi3)}") for e in extensions if e.abi3]
        pythons = _versions(arguments, "python", [requires_python, *python_floors])
        blocks = [block for section in (description.project, *required) for block in section.only_for(backend)]
        bounds = [block.version for block in blocks if isinstance(block, VendorBlock)]
        toolkits = [(0, 0)] if backend == "cpu" else _versions(arguments, backend, bounds)
        stable = all(extension.stable_abi for extension in extensions)
        limited = all(extension.abi3 for extension in extensions) and not description.has_other_native_modules
        for toolkit in map(dotted, toolkits):
            image = "cpu" if backend == "cpu" else backend + toolkit
            index = f"cu{toolkit.replace('.', '')}" if backend == "cuda" else image
            for torch in torches[-1:] if stable else torches:
                for python in pythons[:1] if limited else pythons:
                    yield {"backend": index, "image": image, "torch": dotted(torch), "python": dotted(python)}


def _requirements(checkout: Checkout, url: str | None) -> list[str]:
    """The workflow builds without isolation, in an environment that it has given the right torch."""
    declared = [(canonicalize_name(one.name), one) for one in checkout.pyproject.build_requirements]
    pinned = next((one.url for name, one in declared if name == "hipext"), None)
    hipext = hipext_requirement(url or pinned)
    if "file:" in hipext:
        console.notice(f"GitHub's runners cannot reach `{hipext}`. Run this again with --hipext-url.")
    return [hipext, *(str(one) for name, one in declared if name not in ("hipext", "torch"))]


def _yaml_string(text: str) -> str:
    """JSON is YAML, except for its pairs of surrogates. YAML has Python's escapes for those."""
    return json.dumps(text, ensure_ascii=False).encode("ascii", "backslashreplace").decode().replace("\x7f", r"\x7f")


def run(arguments: argparse.Namespace) -> Report:
    checkout = open_project(arguments)
    for notice in checkout.notices():
        console.notice(notice)
    if not (matrix := list(_matrix(checkout, with_setup_py(checkout), arguments))):
        raise HipextError(f"{checkout.root} declares no extension.")
    requirements = "\n".join(_requirements(checkout, arguments.hipext_url))
    repository = next(
        (folder for folder in (checkout.root, *checkout.root.parents) if (folder / ".git").exists()), checkout.root
    )
    values = {"PROJECT": str(checkout.root.relative_to(repository)), "REQUIREMENTS": requirements}
    if any("${" in value for value in values.values()):
        raise HipextError("the project's path or a build requirement holds `${`, which the workflow would evaluate.")
    filled = {f'"@{name}@"': _yaml_string(value) for name, value in values.items()}
    filled['- "@MATRIX@"'] = f"\n{' ' * 10}".join(f"- {json.dumps(entry)}" for entry in matrix)
    text = re.sub(
        "|".join(filled), lambda found: filled[found[0]], (TEMPLATES / "wheels.yml").read_text(encoding="utf-8")
    )
    path = repository / ".github" / "workflows" / "wheels.yml"
    write_new({path: text})
    builds = [f"  {entry['backend']}, torch {entry['torch']}, Python {entry['python']}" for entry in matrix]
    return Report({"workflow": str(path), "matrix": matrix}, [f"{path} builds:", *builds])
