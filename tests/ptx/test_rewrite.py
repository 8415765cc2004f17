"""Which `asm` statements are rewritten, and into what."""

import pytest

from hipext._sources.text import Text
from hipext._translate.edits import Context
from hipext._translate.ptx import needs_ptx_header
from hipext._translate.rewrite import rewrite


def rewritten(text, suffix=".cu", **context):
    result = rewrite(text, Context(suffix, **context))
    return result.completed(result.for_hipify).replace("::hipext::ptx::", "")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'asm volatile("shl.b32 %0, %1, %2;" : "=r"(d) : "r"(a ? b : c), "n"(f(1, 2)) : "memory");',
            "require(run(\"shl.b32 %0, %1, %2;\"  \"\"_hipext_ptx, out<'r'>(d) , in<'r'>(a ? b : c), "
            "Number<(f(1, 2))>() , Memory() ));",
        ),
        ('__asm__("trap;");', 'require(run("trap;" ""_hipext_ptx));'),
        ('asm(R"(trap;)");', 'require(run(R"(trap;)" ""_hipext_ptx));'),
        ('asm("not .b32 t, t;");', 'require(run("not .b32 t, t;" ""_hipext_ptx));'),
        ('asm("membar.gl;":::"cc");', 'require(run("membar.gl;" ""_hipext_ptx));'),
        ('asm("st.b32 [%0], 1;"::"l"(p));', 'require(run("st.b32 [%0], 1;" ""_hipext_ptx,in<\'l\'>(p)));'),
        ('asm(TEXT:"+f"(x));', "require(run(TEXT \"\"_hipext_ptx,in_out<'f'>(x)));"),
        ('asm("":"+r"(x));', 'require(run("" ""_hipext_ptx,in_out<\'r\'>(x)));'),
        ('#define BOTH(x) "+r"(x[0]), "C"(x)', "#define BOTH(x) in_out<'r'>(x[0]), String<(x)>()"),
    ],
)
def test_ptx_becomes_a_call(before, after):
    assert rewritten(before) == after
    assert needs_ptx_header(Text(before))


@pytest.mark.parametrize(
    "text",
    [
        'asm volatile("v_add_f32 %0, %1, 0.5" : "=v"(d) : "v"(a));',
        'asm volatile("s_waitcnt vmcnt(%0)" :: "n"(2) : "memory");',
        'asm volatile("s_sleep " COUNT(a) :: "n"(2));',
        'asm volatile(".p2align 4\\n ds_read_b32 %0, %1" : "=r"(d) : "r"(a));',
        'asm volatile(TEXT : "=v"(d) : "s"(a));',
        'asm volatile("" : "+v"(x));',
        'asm volatile("" ::: "memory");',
        'asm volatile("bsrl %1, %0" : "=r"(d) : "r"(a));',
        'asm volatile("rdtsc" : "=a"(low), "=d"(high));',
        'float root(float) __asm("llvm.amdgcn.sqrt.f32");',
        'int open64() asm("open");',
        '// asm("trap;");\nconst char* code = "asm(\\"trap;\\");";',
        'puts("r"); f("n", (1));',
        'asm("trap;"',
        '#define COUNT "n"(2)\nasm volatile("s_sleep %0" :: COUNT);',
        '#define BOTH "v"(x), "n"(2)',
        '#define FORMAT "d"\n(void)0;',
        'asm volatile("b.ne 1b");',
        'asm volatile("jmp .Lend;");',
        'asm volatile(WAIT :: "n"(0));',
    ],
)
def test_other_assembly_is_left(text):
    assert rewritten(text) == text
    assert not needs_ptx_header(Text(text))


def test_a_statement_without_text_is_left_in_a_host_header():
    assert rewritten('asm("" : "+r"(x));', ".h") == 'asm("" : "+r"(x));'


@pytest.mark.parametrize("mark", ["__device__", "OWN_HOST_DEVICE\n"])
def test_a_header_with_device_functions_is_device_code(mark):
    """To AMD's compiler, "r" is one register for the whole wave."""
    text = f'{mark} void keep(int& x) {{ asm("" : "+r"(x)); }}'
    assert "in_out<'r'>(x)" in rewritten(text, ".hpp")
    assert rewritten(text, ".hip") == text


def test_nothing_is_rewritten_without_the_compat_header():
    assert rewritten('asm("trap;");', has_compat=False) == 'asm("trap;");'


def test_lines_and_their_continuations_stay():
    text = '#define F(x) asm \\\n volatile("mov.b32 %0, 1;" \\\n : "=r"(x) : \\\n : \\\n "memory")\nint next;'
    lines = rewritten(text).split("\n")
    assert [line.endswith("\\") for line in lines] == [True, True, True, True, False, False]
    assert lines[-1] == "int next;"
