"""What the build and the helper tell each other, in the build folder."""

SCRIPT = "support/helper.sh"
CLANG = "support/clang++"
"""It takes clang's place for the `cuda` dialect, under any launcher. It runs the script with `AS_CLANG`."""
AS_CLANG = "--as-clang"
TASKS = "support/helper.json"
TWINS = "support/twins"
JOURNAL = "support/precompiled.log"


class RefusedError(Exception):
    """This file is compiled in another way."""


def note(event: str, text: str) -> None:
    with open(JOURNAL, "a", encoding="utf-8", errors="replace") as journal:
        print(event, text, file=journal)
