"""The names of kernels and variables, in a form that is the same for nvcc's build and for ROCm's."""

import re
import subprocess


def demangle(symbols):
    """With template arguments and without parameters, whose types torch's releases spell in different ways."""
    symbols = list(symbols)
    result = subprocess.run(
        ["c++filt", "--no-params", "--no-recurse-limit"],
        input="".join(f"{symbol}\n" for symbol in symbols),
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(zip(symbols, result.stdout.splitlines(), strict=True))


def template_of(name):
    return re.sub(r"<.*", "", name)
