"""Compiler flags, cut into options whatever their spelling."""

import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hipext._config.model import Strings
from hipext._errors import HipextError

# nvcc's options as `long` or `long/short`. The short name, with one dash, is the long one unless given.
_SWITCHES = """
cuda cubin fatbin ptx optix-ir ltoir preprocess/E generate-dependencies/M generate-nonsystem-dependencies/MM
generate-dependencies-with-compile/MD generate-nonsystem-dependencies-with-compile/MMD
generate-dependency-targets/MP compile/c device-c/dc device-w/dw device-link/dlink link lib run
objdir-as-tempdir/objtemp allow-unsupported-compiler use-local-env force-cl-env-setup profile/pg debug/g
device-debug/G generate-line-info/lineinfo dlink-time-opt/dlto lto gen-opt-lto no-exceptions/noeh shared
no-host-device-initializer-list/nohdinitlist no-host-device-move-forward/nohdmoveforward expt-relaxed-constexpr
extended-lambda expt-extended-lambda m64 forward-unknown-to-host-compiler forward-unknown-to-host-linker
forward-unknown-opts dont-use-profile/noprof dryrun verbose/v fdevice-syntax-only keep save-temps
clean-targets/clean no-align-double no-device-link/nodlink use_fast_math extra-device-vectorization
disable-warnings/w keep-device-functions source-in-ptx/src-in-ptx restrict Wreorder Wdefault-stream-launch
Wmissing-launch-bounds Wext-lambda-captures-this Wno-deprecated-declarations Wno-deprecated-gpu-targets
resource-usage/res-usage extensible-whole-program/ewp no-compress compile-as-tools-patch/astoolspatch
list-gpu-code/code-ls list-gpu-arch/arch-ls display-error-number/err-no no-display-error-number/no-err-no
augment-host-linker-script/aug-hls relocatable-link/r relocatable-ptx/reloc-ptx jobserver help/h version/V
"""
_VALUED = """
dependency-output/MF output-file/o pre-include/include library/l define-macro/D undefine-macro/U include-path/I
system-include/isystem library-path/L output-directory/odir compiler-bindir/ccbin archiver-binary/arbin cudart
cudadevrt libdevice-directory/ldir target-directory/target-dir optimization-info/opt-info optimize/O
Ofast-compile/Ofc dopt ftemplate-backtrace-limit ftemplate-depth x std machine/m static-global-template-stub
device-entity-has-hidden-visibility threads/t split-compile split-compile-extended fdevice-time-trace keep-dir
time input-drive-prefix/idp dependency-drive-prefix/ddp drive-prefix/dp dependency-target-name/MT
gpu-architecture/arch gpu-code/code generate-code/gencode relocatable-device-code/rdc entries/e maxrregcount ftz
prec-div prec-sqrt fmad default-stream Werror qpp-config diag-error diag-suppress diag-warn
host-linker-script/hls brief-diagnostics/brief-diag jump-table-density/jtd device-stack-protector compress-mode
frandom-seed sanitize options-file/optf
"""
# Their value is itself an option.
_FORWARDING = """
compiler-options/Xcompiler linker-options/Xlinker archive-options/Xarchive ptxas-options/Xptxas
nvlink-options/Xnvlink fatbin-options/Xfatbin cudafe-options/Xcudafe cicc-options/Xcicc run-args
"""
_CLANG_FORWARDING = re.compile(r"-mllvm|-X(clang|arch_\w+|offload-linker|preprocessor|assembler)")
# gcc's and the linker's options that take a value, and that nvcc lacks. To the linker, `-h` is `-soname`.
_HOST_VALUED = {flag: flag for flag in ("-iquote", "-idirafter", "-imacros", "-soname", "-h")}
_HOST_VALUED |= {"--include-directory": "-I", "--include": "-include", "--imacros": "-imacros"}
_HOST_VALUED |= {"--library-directory": "-L"}
_JOINED = re.compile(r"-(?:(isystem|[DUILl])(.+)|([Ot])(\d+))")
_HOST_JOINED = re.compile(r"(-iquote|-idirafter|-imacros|-include(?!-)|-T)(.+)")


def _spellings(table: str) -> dict[str, str]:
    pairs = [(word.partition("/")[0], word.rpartition("/")[2]) for word in table.split()]
    return {spelling: long for long, short in pairs for spelling in (f"--{long}", f"-{short}")}


_SWITCH_NAMES, _FORWARDING_NAMES = _spellings(_SWITCHES), _spellings(_FORWARDING)
_VALUED_NAMES = _spellings(_VALUED) | _FORWARDING_NAMES
_VALUED_NAMES |= dict.fromkeys(["--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"], "offload-arch")
_SHORT_FLAGS = {name: flag for flag, name in _VALUED_NAMES.items() if not flag.startswith("--")}


@dataclass(frozen=True)
class Option:
    name: str
    """nvcc's long name. Empty for an option that nvcc does not have."""
    value: str
    tokens: Strings
    flag: str = ""
    """The short spelling of an option that takes a value, as `-I`. gcc's own have one too."""

    @property
    def is_host_only(self) -> bool:
        return bool(self.flag) and not self.name


def _tokens(flags: Iterable[str]) -> Iterator[str]:
    """Splits `"-Xptxas -O3"`, which only works in builds that pass flags through a shell unquoted."""
    forwarded = False
    for flag in flags:
        words = flag.split()
        several = len(words) > 1 and words[0].startswith("-") and not forwarded
        if several and (words[0] in _VALUED_NAMES or (words[1].startswith("-") and flag[:2] != "-D")):
            try:
                words = shlex.split(flag)
            except ValueError as error:
                raise HipextError(f"the flag {flag!r} cannot be read: {error}.") from None
        else:
            words = [flag.strip()]
        yield from words
        forwarded = words[-1] in _FORWARDING_NAMES


def _valued(name: str, value: str, *tokens: str) -> Option:
    return Option(name, value, tokens, _SHORT_FLAGS.get(name, ""))


def parse_command(words: Iterable[str]) -> Iterator[Option]:
    """Takes each word as a compiler would. The options' tokens are exactly those words."""
    pending = deque(words)
    while pending:
        token = pending.popleft()
        head, _, value = token.partition("=")
        forwards = token in _FORWARDING_NAMES or _CLANG_FORWARDING.fullmatch(token)
        has_operand = pending and (forwards or not pending[0].startswith("-"))
        if has_operand and token in _HOST_VALUED:
            value = pending.popleft()
            yield Option("", value, (token, value), _HOST_VALUED[token])
        elif has_operand and (forwards or token in _VALUED_NAMES):
            value = pending.popleft()
            yield _valued(_VALUED_NAMES.get(token, ""), value, token, value)
        elif token in _SWITCH_NAMES:
            yield Option(_SWITCH_NAMES[token], "", (token,))
        elif value and head in _VALUED_NAMES:
            yield _valued(_VALUED_NAMES[head], value, token)
        elif value and head in _HOST_VALUED:
            yield Option("", value, (token,), _HOST_VALUED[head])
        elif joined := _JOINED.fullmatch(token):
            yield _valued(_VALUED_NAMES[f"-{joined[1] or joined[3]}"], joined[2] or joined[4], token)
        elif joined := _HOST_JOINED.fullmatch(token):
            yield Option("", joined[2], (token,), joined[1])
        else:
            yield Option("", "", (token,))


def read_options(flags: Iterable[str]) -> list[Option]:
    """Flags as projects write them, with several words in one string at times."""
    return list(parse_command(_tokens(flags)))


def is_forwarding(option: Option) -> bool:
    """Whether its value is an option for one of nvcc's tools."""
    return option.name in _FORWARDING_NAMES.values()
