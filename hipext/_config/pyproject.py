"""Reading a project's `pyproject.toml`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from hipext._config.kinds import TEXT, list_of, read_table
from hipext._config.model import Project
from hipext._errors import HipextError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Pyproject:
    project: Project
    metadata: dict[str, Any]
    """The `[project]` table, unchecked: setuptools is its judge."""
    build_requirements: tuple[str, ...]

    @property
    def torch_dependency(self) -> SpecifierSet:
        """What the project's own `dependencies` ask of torch."""
        wanted = SpecifierSet(prereleases=True)
        for line in self.metadata.get("dependencies", ()):
            try:
                requirement = Requirement(str(line))
            except InvalidRequirement:
                continue
            if requirement.name.lower() == "torch" and (not requirement.marker or requirement.marker.evaluate()):
                wanted &= requirement.specifier
        return wanted


def read_pyproject(root: Path) -> Pyproject:
    """A folder with only a `setup.py` has an empty table."""
    path = root / "pyproject.toml"
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        document = tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise HipextError(f"{path} is not UTF-8, as TOML must be ({error}). Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Escaped, so that a no-break space or a curly quote shows.
        place = re.search(r"at line (\d+)", str(error))
        line = "\n  " + ascii(text.split("\n")[int(place[1]) - 1][:200]) if place else ""
        raise HipextError(f"{path} is not valid TOML: {error}{line}") from None
    tool, metadata, system = tables = [document.get(name, {}) for name in ("tool", "project", "build-system")]
    if not all(isinstance(table, dict) for table in tables):
        raise HipextError(f"{path}: `tool`, `project` and `build-system` must be tables.")
    requirements = list_of(TEXT, "list of strings").read(system.get("requires", []), "build-system.requires")
    return Pyproject(read_table(Project, tool.get("hipext", {}), "tool.hipext"), metadata, requirements)
