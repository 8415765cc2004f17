"""Runs nvcc as it was asked, but for 8.0's code and without fast math. Arguments: the real nvcc, and its own."""

import os
import re
import sys

_WITH_A_VALUE = "gencode|generate-code|arch|gpu-architecture|code|gpu-code|ftz|prec-div|prec-sqrt"


def for_recording(arguments):
    kept, words = [], iter(arguments)
    for word in words:
        if re.fullmatch(f"--?({_WITH_A_VALUE})", word):
            next(words)
        elif not re.fullmatch(f"--?(use_fast_math|({_WITH_A_VALUE})=.*)", word):
            kept.append(word)
    return [*kept, "-gencode=arch=compute_80,code=compute_80"]


if __name__ == "__main__":
    os.execv(sys.argv[1], [sys.argv[1], *for_recording(sys.argv[2:])])
