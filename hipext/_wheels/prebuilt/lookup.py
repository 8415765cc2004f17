"""The search: each source in turn, within one deadline. Any miss or fault only adds a reason."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hipext import _console as console
from hipext._errors import HipextError
from hipext._system.files import digest_of, replacing
from hipext._wheels.prebuilt.candidates import Candidate, candidates, fill
from hipext._wheels.prebuilt.fetch import Fetcher, NotFoundError, UnreachableError, redact
from hipext._wheels.prebuilt.judge import Prebuilt, Wanted, accept, check_hashes
from hipext._wheels.prebuilt.names import Sought

TOTAL_SECONDS = 900
LARGEST_WHEEL = 4 * 2**30


def _cause(error: Exception) -> str:
    """A parser may fail in any way on what a stranger serves, and its message may repeat a URL's secrets."""
    return str(error) if isinstance(error, HipextError | OSError) else f"it cannot be read ({type(error).__name__})"


@dataclass
class Search:
    sought: Sought
    wanted: Wanted
    scratch: Path
    fetcher: Fetcher
    keep: bool
    hit: Prebuilt | None = None
    reasons: list[str] = field(default_factory=list)

    def _obtain(self, candidate: Candidate, kept: Path, folder: Path) -> Path:
        path = folder / candidate.file_name
        if isinstance(candidate.place, Path):
            if not candidate.place.is_file():
                raise NotFoundError("not found")
            path.symlink_to(candidate.place)
        elif kept.is_file():
            shutil.move(kept, path)
        else:
            with path.open("wb") as target:
                self.fetcher.save(candidate.place, target, LARGEST_WHEEL)
        return path

    def _try(self, candidate: Candidate) -> None:
        # A front end asks for requirements and builds in two processes. The first leaves its download here.
        kept = self.wanted.host.tree.build_base / f".prebuilt-{digest_of(candidate.place)[:12]}"
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        path = self._obtain(candidate, kept, folder)
        check_hashes(path, candidate.hashes)
        self.hit = accept(path, self.wanted, folder / "unpacked")
        console.say(f"using the prebuilt {redact(str(candidate.place))}")
        if self.keep and not path.is_symlink():
            with suppress(OSError), replacing(kept) as temporary:
                shutil.move(path, temporary)

    def _search(self, entry: str) -> None:
        absent, refused, unreachable = [], False, []
        for candidate in candidates(entry, self.sought, self.wanted.host.tree.root, self.fetcher):
            # An index may link to several servers. One that fails is not asked again.
            if (server := redact(str(candidate.place)).split("/")[:3]) in unreachable:
                continue
            try:
                return self._try(candidate)
            except NotFoundError as error:
                absent.append(f"{candidate.file_name}: {error}")
            except Exception as error:
                refused = True
                if isinstance(error, UnreachableError):
                    unreachable.append(server)
                self.reasons.append(f"{redact(str(candidate.place))}: {_cause(error)}")
        if not refused:
            others = f", nor under {len(absent) - 1} other names" if len(absent) > 1 else ""
            raise NotFoundError(absent[0] + others if absent else "it lists no such wheel")
        return None

    def run(self, entries: Sequence[str]) -> None:
        for entry in entries:
            try:
                self._search(entry)
            except Exception as error:
                cause = "it is not a valid URL" if isinstance(error, ValueError) else _cause(error)
                self.reasons.append(f"{redact(fill(entry, self.sought))}: {cause}")
            if self.hit:
                return


@contextmanager
def look_up(entries: Sequence[str], sought: Sought, wanted: Wanted, *, keep: bool = False) -> Iterator[Prebuilt | str]:
    """Gives the binaries, which last as long as the context, or an account of what was sought and found."""
    scratch = Path(tempfile.mkdtemp(prefix="hipext-prebuilt-"))
    search = Search(sought, wanted, scratch, Fetcher(os.environ), keep)
    try:
        # A socket's timeout restarts with every byte, so only another thread can enforce a total.
        worker = threading.Thread(target=search.run, args=[entries], daemon=True)
        worker.start()
        worker.join(TOTAL_SECONDS)
        late = [f"the search took more than {TOTAL_SECONDS} seconds"] if worker.is_alive() else []
        search.fetcher.cancelled.set()
        account = "".join(f"\n  {reason}" for reason in search.reasons + late)
        yield search.hit if search.hit and not late else f"found no prebuilt wheel of {sought}:{account}"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
