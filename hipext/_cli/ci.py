"""`hipext ci`."""

import argparse
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name

from hipext import _console as console
from hipext._archs.parse import split_words
from hipext._archs.target import Release, join
from hipext._build.checkout import Checkout
from hipext._cli.ci_matrix import Asked, Entry, left_out, make_matrix, merges
from hipext._cli.common import Report, add_folder, open_project, with_setup_py
from hipext._cli.templates import TEMPLATES, add_source_option, hipext_requirement, write_new
from hipext._errors import HipextError
from hipext._machine.torch_install import release_of
from hipext._wheels.published import CHECKED

_VERSION_OPTIONS = {
    "torch": ("2.14,2.15", "the newest three that the project accepts"),
    "cuda": ("12.6,13.0", "one for each torch"),
    "rocm": ("7.2,10.0", "one for each torch"),
    "python": ("3.12,3.13", "all that torch is published for"),
}
# Each place to publish to, with the jobs that it takes.
_DESTINATIONS = {"github": ["github"], "pypi": ["merge", "pypi"], "pages": ["github", "pages"]}
_LARGEST_MATRIX = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    for name, (example, default) in _VERSION_OPTIONS.items():
        parser.add_argument(
            f"--{name}", action="append", metavar="VERSIONS", help=f"such as {example} (default: {default})"
        )
    parser.add_argument(
        "--publish",
        action="append",
        metavar="PLACES",
        help="github for a release (the default), pypi for merged wheels, pages for a static index of the releases",
    )
    parser.add_argument("--merge", action="store_true", help="also make one wheel of all the builds, as pypi does")
    parser.add_argument("--unchecked", action="store_true", help="take versions that this hipext does not know of")
    add_source_option(parser)


def _versions(name: str, given: Sequence[str] | None) -> list[Release]:
    words = split_words(" ".join(given or ()))
    if (given and not words) or not all(re.fullmatch(r"\d{1,3}\.\d{1,3}", word, re.ASCII) for word in words):
        raise HipextError(f"--{name} takes versions such as {_VERSION_OPTIONS[name][0]}, not {' '.join(words)!r}.")
    return sorted(set(map(release_of, words)))


def _jobs(arguments: argparse.Namespace) -> set[str]:
    places = split_words(" ".join(arguments.publish or ["github"]).lower())
    if not places or not set(places) <= _DESTINATIONS.keys():
        raise HipextError(f"--publish takes any of {join(_DESTINATIONS)}, not {' '.join(places)!r}.")
    jobs = {"wheel", *(job for place in places for job in _DESTINATIONS[place])}
    return jobs | {"merge"} if arguments.merge else jobs


def _requirements(checkout: Checkout, url: str | None) -> list[str]:
    """The workflow builds without isolation, in an environment that it has given the right torch."""
    declared = [(canonicalize_name(one.name), one) for one in checkout.pyproject.build_requirements]
    pinned = next((one.url for name, one in declared if name == "hipext"), None)
    return [hipext_requirement(url or pinned), *(str(one) for name, one in declared if name not in ("hipext", "torch"))]


def _notices(checkout: Checkout, hipext: str) -> Iterator[str]:
    yield from checkout.notices()
    if "file:" in hipext:
        yield f"GitHub's runners cannot reach `{hipext}`. Run this again with --hipext-url."
    for one in checkout.pyproject.build_requirements:
        if canonicalize_name(one.name) == "hipext" and (not one.url or "file:" in one.url):
            yield (
                f"the workflow publishes an sdist, and whoever builds it will ask for `{one}`. hipext is on no index, "
                "so give its public URL in build-system.requires."
            )


def _yaml_string(text: str) -> str:
    """JSON is YAML, except for its pairs of surrogates. YAML has Python's escapes for those."""
    return json.dumps(text, ensure_ascii=False).encode("ascii", "backslashreplace").decode().replace("\x7f", r"\x7f")


def _yaml_entries(entries: Iterable[Entry]) -> str:
    return f"\n{' ' * 10}".join(f"- {json.dumps(entry.for_workflow())}" for entry in entries)


def _template_with(jobs: set[str]) -> str:
    """In the template, a job starts after an empty line, with its comments."""
    head, _, body = (TEMPLATES / "wheels.yml").read_text(encoding="utf-8").partition("\njobs:\n")
    blocks = re.split(r"\n\n(?=  \S)", body.rstrip())
    kept = [block for block in blocks if re.findall(r"(?m)^  (\w+):$", block)[0] in jobs]
    return f"{head}\njobs:\n" + "\n\n".join(kept) + "\n"


def _workflow(jobs: set[str], matrix: Sequence[Entry], texts: Mapping[str, str]) -> str:
    if any("${" in text for text in texts.values()):
        raise HipextError("the project's path or a build requirement holds `${`, which the workflow would evaluate.")
    filled = {f'"@{name}@"': _yaml_string(text) for name, text in texts.items()}
    filled |= {"@CHECKED@": str(CHECKED), '"@BUILT@"': "wheel", '- "@MATRIX@"': _yaml_entries(matrix)}
    if "merge" in jobs:
        filled |= {'"@BUILT@"': "merge", '- "@MERGES@"': _yaml_entries(merges(matrix))}
    return re.sub("|".join(filled), lambda found: filled[found[0]], _template_with(jobs))


def _repository_of(folder: Path) -> Path:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def run(arguments: argparse.Namespace) -> Report:
    checkout, jobs = open_project(arguments), _jobs(arguments)
    versions = {name: _versions(name, getattr(arguments, name)) for name in _VERSION_OPTIONS}
    asked = Asked(versions, is_checked=not arguments.unchecked)
    if not (matrix := make_matrix(checkout, with_setup_py(checkout), asked)):
        raise HipextError(f"{checkout.root} declares no extension.")
    if len(matrix) > _LARGEST_MATRIX:
        raise HipextError(f"that is {len(matrix)} builds, and GitHub runs at most {_LARGEST_MATRIX}. Name fewer.")
    requirements, repository = _requirements(checkout, arguments.hipext_url), _repository_of(checkout.root)
    texts = {"PROJECT": str(checkout.root.relative_to(repository)), "REQUIREMENTS": "\n".join(requirements)}
    path = repository / ".github" / "workflows" / "wheels.yml"
    write_new({path: _workflow(jobs, matrix, texts)})

    notices = [*_notices(checkout, requirements[0]), *left_out(matrix, asked)]
    for notice in notices:
        console.notice(notice)
    entries = [entry.for_workflow() for entry in matrix]
    lines = [f"  {entry['backend']}, torch {entry['torch']}, Python {entry['python']}" for entry in entries]
    age = f"hipext's list of PyTorch's releases is from {CHECKED}, {max((date.today() - CHECKED).days, 0)} days ago."
    data = {"workflow": str(path), "matrix": entries, "checked": str(CHECKED), "notices": notices}
    return Report(data, [f"{path} builds:", *lines, age])
