"""torch's hipify, applied to texts. Every line keeps its number."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hipext._errors import HipextError
from hipext._machine.torch_install import Torch
from hipext._system.process import last_line, probe


def hipify(texts: Sequence[tuple[str, str]], torch: Torch) -> list[str]:
    """Takes each text with its file's suffix, on which some of hipify's rules depend.

    Texts of one suffix go in as one file, since hipify's time grows with the square of the number of files.
    """
    # hipify puts lines of its own in front of a file. They are cut off with the first of these.
    separator = f"// next file {os.urandom(8).hex()}\n"
    suffixes = list(dict.fromkeys(suffix for suffix, _ in texts))
    with tempfile.TemporaryDirectory(prefix="hipext-hipify-") as scratch:
        files = {suffix: Path(scratch, f"{os.urandom(8).hex()}{suffix}") for suffix in suffixes}
        for suffix, file in files.items():
            file.write_text("".join(separator + text for own, text in texts if own == suffix), encoding="utf-8")
        script = Path(__file__).with_name("run_hipify.py")
        result = probe([sys.executable, "-I", "-X", "utf8", script, torch.folder / "utils" / "hipify", scratch])
        if result.returncode:
            raise HipextError(f"the hipify of the torch in {torch.folder} failed: {last_line(result.stderr)}")
        parts = {suffix: iter(file.read_text(encoding="utf-8").split(separator)[1:]) for suffix, file in files.items()}
    return [next(parts[suffix]) for suffix, _ in texts]
