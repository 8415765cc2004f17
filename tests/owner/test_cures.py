"""An owner has no table to edit, so a failure names a variable. Each test then tries that cure."""

import re
import shlex

import pytest

from tests.owner.conftest import MODULE, in_place
from tests.portability.test_old_code import OWN_LERP, STUB
from tests.support import python, run

_ANSWER = "from theirs import _C; print(_C.answer)"


def likely_cause(package, under_run, **variables):
    said = in_place(package, under_run, fails=True, **variables).stderr
    return re.search("Likely cause: (.*)", said)[1]


def variables_in(cure):
    return dict(word.split("=", 1) for word in shlex.split(cure.removesuffix(".")) if re.match("[A-Z_]+=", word))


@pytest.mark.any_rocm
@pytest.mark.wide("cuda")
def test_a_missing_header_and_library(gpu, package, under_run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "extra.h").write_text('extern "C" int extra();\n#define ANSWER extra()\n')
    (outside / "extra.c").write_text("int extra(void) { return 7; }\n")
    run("gcc", "-fPIC", "-c", "extra.c", cwd=outside)
    run("ar", "rc", "libextra.a", "extra.o", cwd=outside)
    package.setup("options['ext_modules'][0].libraries += ['extra']", {"module.cpp": "#include <extra.h>\n" + MODULE})
    assert likely_cause(package, under_run).endswith("add its folder to LIBRARY_PATH.")
    assert likely_cause(package, under_run, LIBRARY_PATH=outside).endswith("Add its folder to CPATH.")
    in_place(package, under_run, LIBRARY_PATH=outside, CPATH=outside)
    assert python(_ANSWER, package.root) == "7"


def test_a_template_that_is_launched_from_another_file(cuda, package, under_run):
    files = {"kernel.cu": STUB["k.cu"], "fill.cu": STUB["fill.cu"]}
    package.setup("options['ext_modules'][0].sources += ['fill.cu']", files)
    in_place(package, under_run, **variables_in(likely_cause(package, under_run)))
    assert python(_ANSWER, package.root) == "42"


def test_an_instruction_that_one_of_the_targets_lacks(cuda, package, under_run):
    package.setup(files={"kernel.cu": '__global__ void k() { asm volatile("cp.async.commit_group;"); }'})
    cure = variables_in(likely_cause(package, under_run, HIPEXT_ARCHS="7.5 8.0"))
    assert cure == {"HIPEXT_ARCHS": "8.0"}
    in_place(package, under_run, **cure)
    assert python(_ANSWER, package.root) == "42"


def test_cubs_removed_operators_need_no_cure(cuda, package, under_run):
    removed = """\
        #include <cub/block/block_reduce.cuh>
        static_assert(cub::Sum()(7, 2) == 9 && cub::Difference()(7, 2) == 5 && cub::Division()(7, 2) == 3);
        static_assert(cub::Max()(7, 2) == 7 && cub::Min()(7, 2) == 2);
        static_assert(cub::Equality()(7, 7) && cub::Inequality()(7, 2));
        __global__ void largest(float* x) { *x = cub::BlockReduce<float, 64>().Reduce(x[threadIdx.x], cub::Max()); }
    """
    own = """\
        #include <cub/block/block_reduce.cuh>
        namespace cub { struct Sum { static constexpr bool is_the_packages = true; }; }
        static_assert(cub::Sum::is_the_packages);
    """
    package.setup("options['ext_modules'][0].sources += ['own.cu']", {"kernel.cu": removed, "own.cu": own})
    in_place(package, under_run)
    assert python(_ANSWER, package.root) == "42"


@pytest.mark.wide("cuda")
def test_a_lerp_of_the_packages_own_and_a_missing_cstdint_need_no_cure(gpu, package, under_run):
    host = OWN_LERP.replace("__host__ __device__ ", "") + "static_assert(std::lerp(0.f, 2.f, .5f) == 1);\n"
    files = {"kernel.cu": "std::uintptr_t place;\n" + OWN_LERP, "module.cpp": "std::uint8_t byte;\n" + MODULE + host}
    package.setup(files=files)
    in_place(package, under_run)
    assert python(_ANSWER, package.root) == "42"
