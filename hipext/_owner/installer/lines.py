"""Requirements as the user wrote them. Each goes back to the installer in its own spelling, with its own hashes."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hipext._errors import HipextError

_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz")
_VCS = re.compile(r"^(git|hg|svn|bzr)\+")
_ANY_URL = re.compile(r"[\w+]+:/|file:")
_URL = re.compile(r"(https?|file):", re.IGNORECASE)
_SECONDS_FOR_A_FILE = 60


def expanded(text: str) -> str:
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1]) or found[0], text)


def place_of(location: str) -> tuple[str, str]:
    """Equal for all spellings of one path or URL: the place, and the project's folder within it."""
    if not _ANY_URL.match(location):
        return os.path.realpath(os.path.expanduser(location)), ""
    url = urlsplit(_VCS.sub("", location))
    path = url.path.rpartition("@")[0] if _VCS.match(location) and "@" in url.path else url.path
    subdirectory = parse_qs(url.fragment).get("subdirectory", [""])[0].strip("/")
    if url.scheme == "file":
        return os.path.realpath(unquote(path)), subdirectory
    return url.netloc.rpartition("@")[2].lower() + unquote(path).rstrip("/").removesuffix(".git"), subdirectory


def vcs_url(vcs: str, url: str, revision: str, subdirectory: str) -> str:
    """As a requirement spells it. Any part but the URL may be empty."""
    parts = [vcs and f"{vcs}+", url, revision and f"@{revision}", subdirectory and f"#subdirectory={subdirectory}"]
    return "".join(parts)


def with_whole_path(requirement: str) -> str:
    """pip takes `file:a/b`, and then reports it as `file:///a/b`."""
    relative = r"(?<![\w/+])file:(?![/$])([^\s#;\[]+)"
    return re.sub(relative, lambda found: Path(os.path.abspath(unquote(found[1]))).as_uri(), requirement)


@dataclass(frozen=True)
class Line:
    text: str
    options: str = ""
    """Its `--hash` and `--config-settings`."""
    is_editable: bool = False
    is_argument: bool = False
    """pip gives the command line's `-C` only to the command line's requirements."""

    def __str__(self) -> str:
        return " ".join(filter(None, ["-e" if self.is_editable else "", self.text, self.options]))

    @cached_property
    def _parts(self) -> tuple[str, str, str]:
        """Its name, location and marker."""
        text = expanded(self.text)
        try:
            named = Requirement(text)
            if named.url or not (self.is_editable or named.name.endswith(_ARCHIVES)):
                return named.name, named.url or "", str(named.marker or "")
        except InvalidRequirement:
            pass
        location, _, marker = text.partition("; " if "://" in text else ";")
        return "", re.sub(r"\[[\w\s,.-]*\]$", "", location.strip().strip("'\"")), marker

    @property
    def name(self) -> str:
        """Empty for the bare path or URL of a source."""
        name = self._parts[0]
        if not name and self.is_wheel:
            name = unquote(urlsplit(self.url).path).rpartition("/")[2].partition("-")[0]
        return canonicalize_name(name)

    @property
    def likely_name(self) -> str:
        """For a bare path or URL, that of its folder or repository. Only its metadata can confirm it."""
        if self.name:
            return self.name
        if egg := parse_qs(urlsplit(self.url).fragment).get("egg"):
            return canonicalize_name(egg[0].partition("[")[0])
        place = os.path.basename(os.path.join(*place_of(self.location)).rstrip("/")).removesuffix(".git")
        return canonicalize_name(re.sub(r"-\d+\.\d.*|\.(zip|tar\.gz)$", "", place))

    @property
    def extras(self) -> list[str]:
        found = re.search(r"\[([\w\s,.-]*)\]", self.text.partition(";")[0])
        return found[1].replace(",", " ").split() if found else []

    @property
    def location(self) -> str:
        """Empty for a package of an index."""
        return self._parts[1]

    @property
    def url(self) -> str:
        return self.location if _ANY_URL.match(self.location) else Path(place_of(self.location)[0]).as_uri()

    @property
    def is_wheel(self) -> bool:
        return bool(self.location) and urlsplit(self.url).path.endswith(".whl")

    @property
    def has_hashes(self) -> bool:
        return "--hash" in self.options

    @property
    def applies(self) -> bool:
        try:
            return not self._parts[2] or Marker(self._parts[2]).evaluate()
        except (ValueError, LookupError):  # The installer reports it.
            return True


def beside(file: str, name: str) -> str:
    """What a path or URL means within that file."""
    if _URL.match(file):
        return urljoin(file, name)
    return name if _URL.match(name) else os.path.join(os.path.dirname(os.path.abspath(file)), name)


def _contents(file: str) -> bytes:
    try:
        if not _URL.match(file):
            return Path("/dev/stdin" if file == "-" else os.path.expanduser(file)).read_bytes()
        if file.startswith("file:"):
            return Path(unquote(urlsplit(file).path)).read_bytes()
        import requests

        response = requests.get(file, timeout=_SECONDS_FOR_A_FILE)
        response.raise_for_status()
        return response.content
    except OSError as error:
        raise HipextError(f"the requirements file {file} cannot be read: {error.strerror or error}.") from None


def logical_lines(file: str) -> Iterator[str]:
    """Joined, and without comments, as pip's manual defines the format."""
    data = _contents(file)
    text = data.decode(json.detect_encoding(data), errors="replace")  # PowerShell's `>` writes UTF-16.
    pending = ""
    for line in [*text.splitlines(), ""]:
        if line.lstrip().startswith("#"):
            line = ""
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        if whole := re.split(r"(?:^|\s)#", pending + line)[0].strip():
            yield whole
        pending = ""


def parse_line(text: str) -> Line | None:
    """`None` for a line of options."""
    editable = re.match(r"(-e|--editable)[\s=]*", text)
    if text.startswith("-") and not editable:
        return None
    requirement, *options = re.split(r"\s+(?=--hash|--config-setting|-C|--global-option)", text, maxsplit=1)
    requirement = with_whole_path(requirement[editable.end() if editable else 0 :])
    return Line(requirement, "".join(options), is_editable=bool(editable))
