"""What a build sees: the environment, the packages of the same install, and what is fetched for it alone."""

import pytest

from tests.owner.owners import only_uv
from tests.owner.test_options import HAS_HELPER, SEEN


@pytest.mark.wide("pip")
def test_a_build_requirement_is_fetched_again_after_clean_or_a_change(light, tmp_path):
    project, cache = light.source("app", needs=["helper"], on_build=HAS_HELPER), {"XDG_CACHE_HOME": tmp_path / "cache"}
    light.publish("helper", "1.0", requires=["torch"])
    assert "fetching helper==1.0" in light.install(project, **cache).stderr
    assert "fetching" not in light.install(project, **cache).stderr
    light.hipext("clean", **cache)
    assert "fetching helper==1.0" in light.install(project, **cache).stderr
    light.publish("helper", "1.0", {"helper.py": "version = 'rebuilt'"})
    light.install(project, **cache)
    assert light.ask(SEEN) == "rebuilt"
    assert not list(light.site.glob("helper*"))


@pytest.mark.wide("pip")
def test_a_build_requirement_that_is_a_folder_is_never_stale(light):
    helper = light.source("helper")
    project = light.source("app", needs=[f"helper @ {helper.as_uri()}"], on_build=HAS_HELPER)
    for version in ("first", "edited"):
        (helper / "files/helper.py").write_text(f"version = {version!r}")
        light.install(project)
        assert light.ask(SEEN) == version


@pytest.mark.parametrize("is_declared", [True, False], ids=["declared", "only imported"])
@pytest.mark.wide(False)
def test_metadata_may_need_a_later_folder_of_the_same_install(light, is_declared):
    light.publish("tool", "1.0")
    helper = light.source("helper", "5.0", needs=["tool"], on_start="import tool")
    project = light.source("app", needs=["helper"] * is_declared, on_start="import helper", on_build=HAS_HELPER)
    light.install(project, helper)
    assert light.ask(f"{SEEN}; import helper") == "5.0"


def test_a_build_sees_the_version_that_is_about_to_be_installed(light):
    light.has("helper", "1.0")
    light.publish("early", "1.0")
    project = light.source("app", needs=["helper"], on_start="import early", on_build=HAS_HELPER)
    light.install(project, "early", light.source("helper", "2.0"))
    assert light.ask(SEEN) == "2.0"


@only_uv
def test_a_need_that_nothing_meets_is_named(light):
    other = light.source("other")
    assert "No module named 'absent'" in light.refuses(light.source("app", on_start="import absent"), other)
    assert "absent cannot be installed" in light.refuses(light.source("app", needs=["absent"]), other)


@pytest.mark.parametrize("need", ["circle", "helper"])
def test_build_requirements_that_go_in_a_circle(light, need):
    light.publish("helper", "1.0", requires=["circle"])
    light.publish_source(light.source("circle", needs=[need]))
    assert "needs itself" in light.refuses("circle")


def test_a_backend_is_asked_what_it_needs(light, package):
    light.publish("helper", "4.0")
    asks = "def get_requires_for_build_wheel(config_settings=None):\n    return ['helper']"
    project = light.source("app", on_start=asks, on_build=HAS_HELPER)
    light.publish("builder", "1.0", {"builder.py": (project / "backend.py").read_bytes()})
    (project / "pyproject.toml").write_text('[build-system]\nrequires = ["builder"]\nbuild-backend = "builder"\n')
    light.install(project)
    assert light.ask(SEEN) == "4.0"


def test_pkg_resources_for_an_old_script(light, package):
    if (light.site / "pkg_resources").exists():
        pytest.skip("this setuptools still has pkg_resources")
    light.publish("setuptools", "80.0", {"pkg_resources/__init__.py": "VERSION = '5.0'\n"})
    script = "import pkg_resources, setuptools\nsetuptools.setup(name='old', version=pkg_resources.VERSION)\n"
    light.install(package.write({"setup.py": script}).root)
    assert (light.site / "old-5.0.dist-info").exists()
    assert not (light.site / "pkg_resources").exists()


def test_an_exception_in_setup_py_is_one_line(light, package):
    package.write({"setup.py": "print('noise')\nraise RuntimeError('it needs a newer compiler')\n"})
    error = "RuntimeError: it needs a newer compiler (at line 2 of a setup.py)\nThe installer's whole output is in"
    assert light.refuses(package.root).startswith(error)


@only_uv
def test_a_build_gets_a_newer_setuptools_than_one_that_an_application_has_pinned(light):
    for link in [*light.site.glob("setuptools*"), *light.site.glob("*distutils*")]:
        link.unlink()
    light.has("setuptools", "59.5.0")
    light.publish("setuptools", "80.0")
    light.install(
        light.source("app", needs=["setuptools"], on_build=HAS_HELPER.replace("import", "import setuptools as"))
    )
    assert light.ask(f"{SEEN}; import setuptools; print(setuptools.version)") == "80.0\n59.5.0"
