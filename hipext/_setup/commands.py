"""Joining hipext's part of each setuptools command to the project's own."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hipext._build.checkout import Checkout
from hipext._cache.pruning import entries_in, remove
from hipext._errors import HipextError
from hipext._setup.build_ext import BuildExtension
from hipext._setup.sdist import Sdist

_LARGE_BYTES = 16 * 2**20


def _bases(theirs: type | None, ours: type) -> tuple[type, ...]:
    """The project's methods come first, and reach ours through `super()`."""
    if not theirs or issubclass(ours, theirs):
        return (ours,)
    return (theirs,) if issubclass(theirs, ours) else (theirs, ours)


def has_own_build_steps(distribution: Any) -> bool:
    """Whether the project's command may change an extension while it runs."""
    own = [base for base in distribution.cmdclass["build_ext"].__mro__[1:] if not issubclass(BuildExtension, base)]
    return any(name in vars(base) for base in own for name in ("run", "build_extensions", "build_extension"))


def join_build_ext(
    distribution: Any, checkout: Checkout, *, has_own_sdist: bool, ours: type[BuildExtension] = BuildExtension
) -> None:
    theirs = distribution.cmdclass.get("build_ext")
    if theirs and any(base.__module__.startswith("torch.") for base in theirs.__mro__):
        raise HipextError("setup.py uses torch's BuildExtension. Import BuildExtension from hipext instead.")

    def run(self: BuildExtension) -> None:
        with self.running():
            super(joined, self).run()

    members = {"run": run, "checkout": checkout, "has_own_sdist": has_own_sdist}
    joined: Any = type("build_ext", _bases(theirs, ours), members)
    distribution.cmdclass["build_ext"] = joined


def join_sdist(distribution: Any, checkout: Checkout) -> None:
    distribution.cmdclass["sdist"] = type(
        "sdist", _bases(distribution.cmdclass.get("sdist"), Sdist), {"checkout": checkout}
    )


def join_clean(distribution: Any, checkout: Checkout) -> None:
    base: Any = distribution.get_command_class("clean")

    class clean(base):  # type: ignore[misc]
        def run(self) -> None:
            from hipext._compile.editor import database_of, own_entries

            if not getattr(self, "dry_run", False):
                if own_entries(database := database_of(checkout.tree)):
                    database.unlink()
                for folder in entries_in(checkout.tree.build_base):
                    remove(folder)
                with suppress(OSError):
                    checkout.tree.build_base.rmdir()
            super().run()

    distribution.cmdclass["clean"] = clean


def join_bdist_wheel(distribution: Any, aside: Path) -> None:
    """setuptools reads each file whole to pack it. So large ones are moved to `aside`, and it packs empty ones."""
    base: Any = distribution.get_command_class("bdist_wheel")
    if not base.run.__module__.startswith(("setuptools.", "wheel.")):
        return  # The project's own command may open the wheel.

    class bdist_wheel(base):  # type: ignore[misc]
        def write_wheelfile(self, *arguments: Any, **options: Any) -> None:
            super().write_wheelfile(*arguments, **options)
            for path in list(Path(self.bdist_dir).rglob("*")):
                if path.is_file() and path.stat().st_size > _LARGE_BYTES:
                    moved = aside / path.relative_to(self.bdist_dir)
                    moved.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, moved)
                    path.touch()
                    shutil.copystat(moved, path)

    distribution.cmdclass["bdist_wheel"] = bdist_wheel
