"""All that one build is asked to do. Every entrance makes one, and nothing changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hipext._archs.target import Release, Target
from hipext._config.model import Project
from hipext._config.settings import Settings
from hipext._machine.facts import Host

Product = Literal["module", "library", "program"]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How a maintainer's build differs from that of an owner, who builds somebody else's package."""

    can_edit: bool
    """Whether a message may tell the user to change the project."""
    is_strict: bool
    """Whether code for 32 lanes stops a build that has native warps of 64. Otherwise it is a notice."""
    has_shims: bool
    """Whether code for an older torch or CUDA is helped to compile."""


MAINTAINER = Policy(can_edit=True, is_strict=False, has_shims=False)
OWNER = Policy(can_edit=False, is_strict=True, has_shims=True)


@dataclass(frozen=True, kw_only=True)
class Package:
    """The distribution that the binaries go into."""

    name: str
    version: str
    abi3: Release | None = None
    """The oldest Python that the whole wheel serves."""
    editable: bool = False
    source_folders: Mapping[str, Path] = field(default_factory=dict)
    """For an editable install: the folder from which each extension will be imported."""


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    project: Project
    settings: Settings
    host: Host
    destination: Path
    files: Mapping[str, str]
    """Each extension's path below `destination`."""
    package: Package | None = None
    """With one, a prebuilt wheel may be used, and the result has a manifest."""
    product: Product = "module"
    gpus: tuple[Target, ...] | None = None
    """This machine's, where the caller already knows them."""
    part: str = ""
    """Names the request if it has only some of a project's extensions, which then get a build folder of their own."""
    policy: Policy = MAINTAINER
    force: bool = False
    verbose: bool = True
