"""Debian's packages, unpacked and never installed."""

import platform
import shutil
import sysconfig
from functools import cache
from pathlib import Path

from tests.rig import UnavailableError, prepared, run

MULTIARCH = sysconfig.get_config_var("MULTIARCH")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def _system_sources():
    """Debian's own entries in apt's configuration, as suite and mirror."""
    release = platform.freedesktop_os_release()
    if release.get("ID") != "debian":
        raise UnavailableError("the rig takes its packages from Debian, and this is another system")
    targets = run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    entries = dict(line.split() for line in targets.splitlines() if len(line.split()) == 2)
    codename = release["VERSION_CODENAME"]
    return {
        suite: entries[suite] for suite in (codename, f"{codename}-updates", f"{codename}-security") if suite in entries
    }


class Archive:
    """apt with lists of its own, which any user can refresh. Without `suites`, those of the system."""

    def __init__(self, folder, suites=()):
        self.folder, sources = folder, _system_sources()
        if not sources:
            raise UnavailableError("apt's configuration names no Debian mirror")
        sources = dict.fromkeys(suites, next(iter(sources.values()))) or sources
        for name in ("lists/partial", "cache/archives/partial", "debs"):
            (folder / name).mkdir(parents=True)
        lines = [f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for suite, mirror in sources.items()]
        (folder / "sources.list").write_text("".join(lines))
        # The newest version wins, in whichever suite it has reached.
        (folder / "preferences").write_text("Package: *\nPin: release o=Debian*\nPin-Priority: 500\n")
        self._options = [
            f"-o{name}={value}"
            for name, value in {
                "Dir::Etc::SourceList": folder / "sources.list",
                "Dir::Etc::SourceParts": "/dev/null",
                "Dir::Etc::Preferences": folder / "preferences",
                "Dir::State::Lists": folder / "lists",
                "Dir::State::status": "/dev/null",
                "Dir::Cache": folder / "cache",
                "Dir::Cache::pkgcache": "pkgcache.bin",
                "Acquire::Languages": "none",
                "Acquire::Retries": 3,
                "APT::Sandbox::User": "root",
            }.items()
        ]
        run("apt-get", *self._options, "update")

    def dependencies(self, package):
        lines = run("apt-cache", *self._options, "depends", "--important", package).splitlines()
        return [line.split()[-1] for line in lines if "Depends:" in line and "<" not in line]

    def unpack(self, packages, tree):
        """Returns each package's version."""
        run("apt-get", *self._options, "download", *packages, cwd=self.folder / "debs")
        versions = {}
        for deb in (self.folder / "debs").iterdir():
            run("dpkg-deb", "--extract", deb, tree)
            versions[deb.name.partition("_")[0]] = run("dpkg-deb", "--field", deb, "Version").strip()
            deb.unlink()
        return versions


def program(name, package):
    """The system's, or one unpacked with the libraries that it directly needs."""

    def make(folder):
        archive = Archive(folder / "apt")
        libraries = [name for name in archive.dependencies(package) if name.startswith("lib")]
        basics = ("libc6", "libgcc-s1", "libstdc++6")
        archive.unpack([package, *(name for name in libraries if name not in basics)], folder)
        shutil.rmtree(folder / "apt")
        run("patchelf", "--force-rpath", "--set-rpath", folder / "usr/lib" / MULTIARCH, folder / "usr/bin" / name)

    return Path(shutil.which(name) or prepared(package, __file__, make) / "usr/bin" / name)


@cache
def ccache():
    return program("ccache", "ccache")
