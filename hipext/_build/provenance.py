"""Which of the project's files a wheel was made from: as predicted, and as the tools then reported."""

import os

from hipext import _console as console
from hipext._archs.target import join_some
from hipext._compile.result import EDITED, Compiled
from hipext._plan.ambient import Ambient
from hipext._plan.build_request import BuildRequest
from hipext._plan.headers import Predictor
from hipext._plan.inputs import NativeInputs, native_inputs
from hipext._plan.model import Plan
from hipext._sources.scanner import Scanner
from hipext._sources.tree import Tree, is_inside
from hipext._system.files import hash_file, load_checked, save_checked
from hipext._system.fingerprints import is_sha256


def predict_inputs(request: BuildRequest, plan: Plan, scanner: Scanner) -> NativeInputs:
    host = request.host

    def is_installed(path: str) -> bool:
        """The manifest has the versions of torch and the toolkit, and the installer chooses a build requirement's."""
        toolkit = host.toolkit.include_dirs + host.toolkit.library_dirs if host.toolkit else ()
        return "site-packages" in path or is_inside(os.path.realpath(path), [host.torch.folder, *toolkit])

    predictor = Predictor(scanner, ambient=Ambient(host.environ, os.getcwd()))
    return native_inputs(
        request.project.without(plan.switched_off), predictor, host.backend, host.environ, is_installed
    )


def _note_unpredicted(request: BuildRequest, names: list[str]) -> None:
    tree = request.host.tree
    path = tree.build_base / f"unpredicted-{request.host.backend}-{request.part}.json"
    if names:
        save_checked(path, names)
    else:
        path.unlink(missing_ok=True)
    if names and not (tree.root / "PKG-INFO").exists():
        console.notice(
            f"the build read {join_some(names)}, which hipext cannot find from the tables and #include lines. "
            "An sdist made in a fresh checkout would be incomplete, unless require-files names them."
        )


def unpredicted_files(tree: Tree) -> list[str]:
    """Those that earlier builds in this checkout read, and that an sdist would otherwise lack."""
    names = {name for path in tree.build_base.glob("unpredicted-*.json") for name in load_checked(path) or ()}
    return sorted(name for name in names if os.path.isfile(tree.path_of(name)))


def files_read(request: BuildRequest, compiled: Compiled, inputs: NativeInputs) -> dict[str, str]:
    """For the manifest. A file that was edited during the build gets an empty hash, which no file has."""
    tree, read = request.host.tree, dict(inputs.undigested)
    predicted = set(map(tree.path_of, [*inputs.digested, *inputs.undigested]))
    for path, fingerprint in compiled.read.items():
        is_own = fingerprint.digest and (path in predicted or (path != str(tree.root) and tree.holds(path)))
        if is_own and os.path.isfile(path) and path not in compiled.generated:
            name = tree.relative(path)
            digest = fingerprint.digest if is_sha256(fingerprint.digest) else hash_file(path)
            is_steady = fingerprint != EDITED and digest == inputs.hash_of(name, digest)
            read[name] = digest if is_steady else ""
    if edited := sorted(name for name, digest in read.items() if not digest):
        console.notice(f"{join_some(edited)} changed during the build, so the binaries may be behind. Build again.")
    unpredicted = read.keys() - inputs.digested.keys() - inputs.undigested.keys()
    _note_unpredicted(request, sorted(name for name in unpredicted if not name.startswith("build/")))
    return dict(sorted(read.items()))


def files_generated(request: BuildRequest, compiled: Compiled) -> dict[str, str] | None:
    tree = request.host.tree
    written = {
        tree.relative(path): hash_file(path) for path in compiled.generated if tree.holds(path) and os.path.isfile(path)
    }
    return dict(sorted((written | compiled.outputs).items())) if compiled.plan.has_generators else None
