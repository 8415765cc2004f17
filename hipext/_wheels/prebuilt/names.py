"""The file names under which a fitting wheel may be published. They only spare downloads: the contents decide."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag, sys_tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from hipext._archs.target import Release
from hipext._wheels.labels import Label, build_tag, file_name_of, label_in, label_in_build_tag, with_label
from hipext._wheels.published import runtime_major, toolkits_of

# A release page cannot be listed, so its names are guessed: the platforms that CI images and auditwheel give.
_PLATFORMS = ["manylinux_2_28", "linux", *(f"manylinux_2_{minor}" for minor in (34, 35, 39, 31, 24, 17))]
_PLATFORMS += ["manylinux_2_27 manylinux_2_28", "manylinux_2_24 manylinux_2_28"]
Rank = tuple[int, ...]
_UNLABELLED: Rank = (3,)


@dataclass(frozen=True)
class Sought:
    name: str
    version: str
    """Without a label."""
    label: str
    abi3: Release | None

    def __str__(self) -> str:
        return f"{self.name} {self.version} for {self.label}"

    @cached_property
    def _tags(self) -> frozenset[Tag]:
        return frozenset(sys_tags())

    def _label_rank(self, text: str) -> Rank | None:
        """As the import guard chooses: this torch's own toolkit, then the nearest older one, then a newer one."""
        ours, theirs = Label.parse(self.label), Label.parse(text)
        if (ours.backend, ours.torch) != (theirs.backend, theirs.torch):
            return None
        if runtime_major(ours.backend, ours.toolkit) != runtime_major(ours.backend, theirs.toolkit):
            return None
        if ours.torch and ours.cxx11_abi != theirs.cxx11_abi:
            return None
        if theirs == ours:
            return (0,)
        major, minor = theirs.toolkit
        return (1, -major, -minor) if theirs.toolkit <= ours.toolkit else (2, major, minor)

    @cached_property
    def labels(self) -> list[str]:
        """Those of PyTorch's own builds whose wheels would load here, the best first."""
        ours = Label.parse(self.label)
        labels = {self.label}
        for toolkit in {ours.toolkit} if ours.backend == "cpu" else toolkits_of(ours.backend, ours.torch):
            labels.add(str(Label(ours.backend, toolkit, ours.torch, ours.cxx11_abi or not ours.torch)))
        ranks = {label: rank for label in labels if (rank := self._label_rank(label))}
        return sorted(ranks, key=lambda label: (ranks[label], label))

    def file_names(self, label: str | None) -> Iterator[str]:
        """For a label, or for a merged wheel."""
        python = "cp{}{}".format(*self.abi3 or sys.version_info[:2])
        abi = "abi3" if self.abi3 else python + sys.abiflags
        versions = [Version(self.version).public]
        if label:
            versions = [with_label(self.version, label), f"{self.version}-{build_tag(label)}"]
        for platforms in _PLATFORMS:
            tags = f"{python}-{abi}-" + ".".join(f"{word}_{platform.machine()}" for word in platforms.split())
            for version in versions:
                if self.rank(file_name := f"{file_name_of(self.name)}-{version}-{tags}.whl"):
                    yield file_name

    def rank(self, file_name: str) -> Rank | None:
        """Least for the likeliest wheel, and `None` for one that cannot fit. A merged one is larger, so it is last."""
        try:
            name, version, build, tags = parse_wheel_filename(file_name)
        except (InvalidWheelFilename, InvalidVersion):
            return None
        if name != canonicalize_name(self.name) or os.sep in file_name or tags.isdisjoint(self._tags):
            return None
        if label := label_in(str(version)):
            return self._label_rank(label) if version == Version(with_label(self.version, label)) else None
        if version not in (Version(self.version), Version(Version(self.version).public)):
            return None
        if build and re.search(r"cpu|cu\d|rocm\d", build[1]):
            label = label_in_build_tag(build[1])
            return self._label_rank(label) if label else None
        return _UNLABELLED
