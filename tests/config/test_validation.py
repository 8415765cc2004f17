import pytest
from validate_pyproject.api import Validator
from validate_pyproject.errors import ValidationError

from hipext._config.pyproject import read_pyproject, tomllib
from hipext._config.schema import reference_tables
from hipext._config.settings import RELEASE_DEFAULTS, read_settings
from hipext._errors import HipextError
from tests.support import REPOSITORY, extension, stub_torch


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            extension(more='include_dirs = ["."]'),
            "extensions[0].include_dirs is not a key of this table. Did you mean 'include-dirs'?",
        ),
        ('archs = ["8.0"]', "Did you mean 'cuda.archs' or 'rocm.archs'?"),
        ('hip.archs = ["gfx942"]', "Did you mean 'rocm'?"),
        ('[tool.hipext.extensions]\nname = "a"', "Write [[tool.hipext.extensions]]"),
        ("[[tool.hipext.extensions]]\nsources = []", "extensions[0] needs the key 'name'"),
        (extension(more='flags = "-O3"'), "extensions[0].flags must be a list of strings, not '-O3'"),
        (extension(more="flags = [3]"), "extensions[0].flags[0] must be a string"),
        (extension(more='flags = ["-a\\nb"]'), "one line"),
        (extension(more='optional = "yes"'), "optional must be true or false"),
        (extension(more="abi3 = 3.10"), "abi3 must be a version in quotes"),
        (extension(more='backends = ["rcom"]'), "Did you mean 'rocm'?"),
        (extension(more="backends = []"), "backends is empty"),
        (extension(more='cuda.needs = ["bf-16"]'), "Did you mean 'bf16'?"),
        (extension(more='defines = ["-DX"]'), "without -D"),
        (extension(more='rocm.archs = ["gxf942"]'), "extensions[0].rocm.archs: 'gxf942' is not a ROCm target. Did you"),
        (extension(more="cuda.archs = []"), "lists no target"),
        ('rocm.version = "6.2"', 'rocm.version must be a version specifier such as ">=6.2"'),
        ('memory-per-job = "lots"', "memory-per-job must be a size"),
        (extension(name="my-ops._C"), "a module name"),
        (extension() + extension(), "declared twice"),
        (extension(sources=["kk.cu"]), "extensions[0].sources: 'kk.cu' matches no file. Did you mean 'k.cu'?"),
        (extension(sources=["*.cuu"]), "Did you mean '*.cu'?"),
        (extension(sources=["dem/*.py"]), "Did you mean 'demo/*.py'?"),
        (extension(sources=["demo"]), "is a folder"),
        (extension(sources=["demo\\a.cu"]), "forward slashes"),
        (extension(sources=["*.{cu,cpp}"]), "Braces are not expanded"),
        (extension(sources=["pyproject.toml"]), "is not a source"),
        (extension(more='exclude = ["x/*.cu"]'), "exclude: 'x/*.cu' matches no file"),
        (
            extension(more='include-dirs = ["dem"]'),
            "include-dirs: the folder 'dem' does not exist. Did you mean 'demo'?",
        ),
        (extension(sources=["{out}/*.cu"]), "Add a `generate` command"),
        (extension(more="generate = [[]]"), "empty command"),
        (extension() + '[[tool.hipext.overrides]]\nif.arch = "9.0"\ncuda.archs = ["9.0a"]', "if.arch depends on"),
        (extension() + "[[tool.hipext.overrides]]\nif.env.X = 1", "if.env.X must be true, false or a string"),
        ("", "declares no extension"),
        ("= 1", "is not valid TOML"),
        ("rdc =\u00a0true", "'rdc =\\xa0true'"),
    ],
)
def test_a_mistake_names_the_key_and_the_cure(plan, table, message):
    report = plan(table)
    assert report["status"] == 1
    assert message in report["error"]


def test_an_empty_submodule(plan, project):
    (project.root / "cutlass").mkdir()
    report = plan(extension(more='require-files = ["cutlass/include/cutlass.h"]'), files={".gitmodules": ""})
    assert "require-files" in report["error"]
    assert "git submodule update --init" in report["error"]


@pytest.mark.parametrize("archs", ["[8.0, 9.0]", "[80, 90]", '"8.0;9.0"', '[" 8.0", "SM_90"]'])
def test_an_allowlist_as_people_type_it(plan, archs):
    assert plan(f"cuda.archs = {archs}\n{extension()}")["archs"] == {"demo._C": ["8.0", "9.0"]}


def test_a_file_as_windows_saves_it(project):
    path = project.configure(extension()).root / "pyproject.toml"
    clean, text = read_pyproject(project.root), path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_pyproject(project.root) == clean
    assert "byte-order mark" in project.fail("--torch", stub_torch(project.root.parent))
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(HipextError, match="not UTF-8"):
        read_pyproject(project.root)


def test_settings_win_over_variables_and_those_over_defaults():
    environ = {"HIPEXT_ARCHS": "9.0", "HIPEXT_JOBS": " 4 ", "HIPEXT_LABEL_STYLE": "", "HIPEXT_PREBUILT": "Only"}
    settings = read_settings({"archs": ["8.0", "8.6"], "--allow_unlisted_archs": ""}, environ, RELEASE_DEFAULTS)
    assert (settings.archs, settings.jobs, settings.label_style, settings.prebuilt) == ("8.0 8.6", 4, "local", "only")
    assert settings.allow_unlisted_archs


@pytest.mark.parametrize(("name", "value"), [("HIPEXT_JOBS", "many"), ("HIPEXT_DEBUG", "2"), ("HIPEXT_BACKEND", "hip")])
def test_a_wrong_setting_names_its_variable(name, value):
    with pytest.raises(HipextError, match=name):
        read_settings({}, {name: value})


@pytest.mark.parametrize("folder", ["example_pkg", "templates/project", "tests/projects/twins"])
def test_the_schema_plugin(folder):
    document = tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())
    Validator()(document)
    document["tool"]["hipext"]["extensions"][0]["source"] = []
    with pytest.raises(ValidationError, match="source"):
        Validator()(document)


def test_the_reference_page_is_current():
    assert reference_tables() in (REPOSITORY / "docs/reference.md").read_text(), "run `make docs`"
