import hashlib
import json
import platform
import re
import shutil
import tarfile
import tempfile
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import trustme

from hipext._build import build
from hipext._build.checkout import Checkout, Description
from hipext._errors import HipextError
from hipext._plan.build_request import BuildRequest, Package
from hipext._plan.headers import Predictor
from hipext._plan.inputs import native_inputs
from hipext._sources.scanner import Scanner
from hipext._wheels import fit
from hipext._wheels.prebuilt import fetch, lookup
from hipext._wheels.prebuilt.names import Sought
from tests.conftest import TORCHES
from tests.support import Project, Wheel, extension, stub_torch
from tests.wheels.samples import RELEASED
from tests.wheels.servers import closed_port, serving


def inputs_of(project):
    checkout = Checkout.at(project.root)
    return native_inputs(checkout.pyproject.project, Predictor(Scanner(checkout.tree)), "cuda", {}).digest


def request_for(checkout, destination):
    """As `build_ext` makes it, without the time that setuptools takes."""
    table, backend = checkout.pyproject.project, checkout.host.backend
    suffixes = {one.name: ".abi3.so" if one.abi3 else EXTENSION_SUFFIXES[0] for one in table.for_backend(backend)}
    return BuildRequest(
        project=table,
        settings=checkout.settings,
        host=checkout.host,
        destination=destination,
        files={name: name.replace(".", "/") + suffix for name, suffix in suffixes.items()},
        package=Package(name=checkout.name, version="1.0", abi3=Description("", "", table).abi3(backend)),
    )


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture
def look(project, tmp_path, monkeypatch):
    """Looks for `twins` on a machine with no toolkit. Gives the manifest of a hit, or the account of a miss."""
    project.fixture("twins")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "absent"))
    monkeypatch.setenv("ROCM_HOME", str(tmp_path / "absent"))

    def call(*urls, **settings):
        checkout = Checkout.at(
            project.root, {"prebuilt": "only", "prebuilt-urls": list(map(str, urls)), "archs": "8.6", **settings}
        )
        try:
            hit = build(request_for(checkout, tmp_path / "taken"))
            assert all(path.read_bytes().startswith(b"\x7fELF") for path in hit.binaries.values())
            return hit.manifest
        except HipextError as miss:
            return str(miss)
        finally:
            assert not list((tmp_path / "tmp").iterdir())

    return call


def is_hit(result):
    assert not isinstance(result, str), result
    return result.label == "cu130.torch2.14"


def test_a_hit_needs_no_toolkit_and_packages_the_local_python(project, release, server, tmp_path):
    server.routes[f"/v1.0/{release.wheel.path.name}"] = release.wheel.path.read_bytes()
    project.fixture("twins").edit(
        "pyproject.toml", "[tool.hipext]", f'[tool.hipext]\nprebuilt.urls = ["{server.url}/v{{version}}/{{filename}}"]'
    )
    with tarfile.open(tmp_path / project.hook("build_sdist", tmp_path).value) as archive:
        archive.extractall(tmp_path, filter="data")
    unpacked = Project(tmp_path / "twins-1.0").write({"twins/local.py": ""})
    # /dev/shm is another file system than the output folder's.
    bare = {"CUDA_HOME": tmp_path / "absent", "CXX": "absent", "TMPDIR": "/dev/shm"}
    assert unpacked.hook("get_requires_for_build_wheel", **bare).value == []
    metadata = tmp_path / unpacked.hook("prepare_metadata_for_build_wheel", tmp_path, **bare).value
    wheel = Wheel(tmp_path / unpacked.hook("build_wheel", tmp_path, None, metadata, **bare).value)
    assert wheel.path.name.startswith("twins-1.0-0cu130torch2.14-")
    assert wheel.manifest == release.wheel.manifest
    assert wheel.python("import twins.local; print(twins.answer(), twins._hipext.built['_C'])") == "42 ['8.0', '9.0']"
    assert (
        sum(path.endswith(release.wheel.path.name.partition("-cp")[2]) and "%2B" in path for path, _ in server.seen)
        == 1
    )
    assert not list(unpacked.root.glob("build/hipext/.*"))


def test_a_miss_says_why_and_builds_from_source(project, cpu, server):
    wheel = project.fixture("twins").build("--prebuilt=auto", "--prebuilt-urls", f"{server.url}/{{filename}}")
    assert re.search(
        r"found no prebuilt wheel of twins 1.0 for cpu.torch2.14:\n.*HTTP 404.*\nBuilding from source", wheel.log
    )
    assert wheel.compiled == {"csrc/answer.cpp"}


def test_a_stable_abi_rocm_wheel_serves_a_later_torch(project, rocm, tmp_path):
    wheel = project.configure(extension(more='stable-abi = "2.10"\nabi3 = "3.10"')).build("--out", tmp_path / "wheels")
    manylinux = wheel.path.rename(wheel.path.with_name(wheel.path.name.replace("-linux_", "-manylinux_2_28_")))
    hip = Wheel(manylinux).manifest["torch"]["hip"]
    later = stub_torch(tmp_path / "later", f"2.19.0.dev20280101+{rocm.label}", hip=hip)
    hit = project.build(
        "--prebuilt=only", "--prebuilt-urls", f"{manylinux.parent}/{{filename}}", "--torch", later, ROCM_HOME=tmp_path
    )
    assert hit.manifest == Wheel(manylinux).manifest


def test_every_kind_of_source(look, release, server, tmp_path, cli):
    name, data = release.wheel.path.name, release.wheel.path.read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    page = json.dumps(
        {
            "meta": {"api-version": "1.0"},
            "name": "twins",
            "files": [{"filename": name, "url": f"/f/{name}", "hashes": {"sha256": digest}}],
        }
    )
    server.routes |= {
        f"/f/{name}": data,
        f"/twins/cu130.torch2.14/{name}": data,
        "/html/twins/": f'<a href="../../f/{name}#sha256={digest}">{name}</a>'.encode(),
        "/json/twins/": lambda handler: handler.reply(
            page.encode(), Content_Type="application/vnd.pypi.simple.v1+json"
        ),
        "/links.html": f'<a href="/f/{name}">{name}</a>'.encode(),
        f"/moved/{name}": lambda handler: handler.reply(b"", 302, Location=f"/f/{name}"),
    }
    (folder := tmp_path / "wheels").mkdir()
    shutil.copy(release.wheel.path, folder)
    cli("index", folder)
    paths = ["{name}/{label}/{filename}", "html", "json/", "links.html", "moved/{filename}", f"f/{name}"]
    for source in [
        *(f"{server.url}/{path}" for path in paths),
        folder,
        folder.as_uri(),
        "../wheels",
        folder / "{label}",
    ]:
        assert is_hit(look(source))


def test_a_label_in_the_build_tag(look, project, release, tmp_path):
    project.build(
        "--prebuilt=only",
        "--prebuilt-urls",
        release.wheel.path.parent,
        "--label-style=build-tag",
        "--out",
        tmp_path / "tagged",
    )
    assert next((tmp_path / "tagged").iterdir()).name.startswith("twins-1.0-0cu130torch2.14-")
    assert is_hit(look(tmp_path / "tagged/{filename}"))


def test_the_mirror_comes_first(look, project, release, server):
    project.edit("pyproject.toml", "[tool.hipext]", f'[tool.hipext]\nprebuilt.urls = ["{server.url}/simple"]')
    assert is_hit(look(release.wheel.path.parent))
    assert not server.seen


@pytest.mark.parametrize(
    ("torch", "label"),
    [
        ({"version": "2.4.0.dev20240412+rocm6.0", "hip": "6.0.32830-d62f6a171"}, "rocm6.0.torch2.4"),
        (TORCHES["rocm"], "rocm7.2.torch2.14"),
        (TORCHES["cpu"], "cpu.torch2.13"),
    ],
)
def test_another_backend_never_fetches_a_cuda_wheel(look, release, server, tmp_path, torch, label):
    name = release.wheel.path.name
    server.routes["/twins/"] = f'<a href="/{name}">{name}</a>'.encode()
    assert f"twins 1.0 for {label}" in look(server.url, torch=str(stub_torch(tmp_path, **torch)), archs="gfx942")
    assert [path for path, _ in server.seen] == ["/twins/"]


@pytest.mark.slow
class TestAsGenerousAsTheGuard:
    @staticmethod
    def sources(folder, server, cli):
        """Every way to publish the wheels in that folder."""
        cli("index", folder)
        for file in (file for file in folder.rglob("*") if file.is_file()):
            server.routes["/" + str(file.relative_to(folder)).removesuffix("index.html")] = file.read_bytes()
        return [folder, folder / "{label}", f"{server.url}/{{label}}", f"{server.url}/{{filename}}"]

    @pytest.mark.parametrize("style", ["local", "build-tag"])
    def test_another_minor_version_of_cuda(self, look, project, release, server, cli, tmp_path, style):
        words = ["--prebuilt=only", "--prebuilt-urls", release.wheel.path.parent, "--out", tmp_path / "wheels"]
        project.build(*words, f"--label-style={style}")
        torch = stub_torch(tmp_path, "2.14.0+cu132", cuda="13.2")
        for source in self.sources(tmp_path / "wheels", server, cli):
            hit = look(source, torch=str(torch))
            assert (hit.label, hit.torch.cuda) == ("cu132.torch2.14", "13.0")

    @pytest.mark.skipif(platform.machine() != "x86_64", reason="the released wheels are for x86-64")
    @pytest.mark.parametrize(
        ("torch", "found"),
        [
            ({"version": "2.16.0+cu132", "cuda": "13.2"}, "cu130"),
            ({"version": "2.15.0+rocm10.0", "hip": "7.15.1", "rocm": "10.0.0"}, "rocm7.2"),
            ({"version": "2.10.0+rocm7.0", "hip": "7.0.1"}, "rocm7.2"),
            ({"version": "2.14.1+cu126", "cuda": "12.6"}, None),
            ({"version": "2.10.0+rocm6.4", "hip": "6.4.1"}, None),
        ],
    )
    def test_a_stable_abi_wheel(self, project, server, cli, tmp_path, torch, found):
        project.copy_of(RELEASED / "project")
        folder = shutil.copytree(RELEASED / "index", tmp_path / "wheels")
        template = self.sources(folder, server, cli)[-1]
        words = ["--prebuilt=only", "--prebuilt-urls", template, "--torch", stub_torch(tmp_path, **torch)]
        if not found:
            assert "not found" in project.fail(*words)
            return
        if found == "rocm7.2":  # It fits the torch, which is judged before the translation.
            assert "rocm7.2-cp310-abi3-linux_x86_64.whl: an older hipext translated" in project.fail(*words)
            return
        wheel = project.build(*words)
        assert wheel.read("_C.abi3.so") == Wheel(next(folder.glob(f"*+{found}-*"))).read("_C.abi3.so")
        assert cli("inspect", wheel.path)["wheels"][0]["name_problems"] == []

    def test_the_nearest_toolkit_is_tried_first(self):
        sought = Sought("a", "1.0", "cu132", (3, 10))
        assert sought.labels == ["cu132", "cu130", "cu134"]
        versions = ["1.0+cu132", "1.0-1.cu131", "1.0+cu130", "1.0-0cu134", "1.0", "1.0+cu129", "1.0+cpu", "1.0+x.cu132"]
        ranks = [sought.rank(f"a-{version}-py3-none-any.whl") for version in versions]
        assert ranks == [*sorted(set(ranks[:5])), None, None, None]

    def test_a_merged_wheel(self, look, project, release, server, cli, tmp_path):
        cpu = project.build("--backend=cpu")
        cli("merge", release.wheel.path, cpu.path, "--out", tmp_path / "wheels")
        for source in self.sources(tmp_path / "wheels", server, cli):
            assert json.loads(look(source).to_json()) == release.wheel.manifest
        assert json.loads(look(source, backend="cpu", archs="").to_json()) == cpu.manifest
        project.edit("csrc/kernel.cu", "*=", "+=")
        assert "none of its builds fits:\n    cu130.torch2.14: it was built from other sources" in look(source)


class TestRefusedOnItsContents:
    @pytest.mark.parametrize(
        ("name", "old", "new"),
        [
            ("csrc/kernel.cu", "*=", "+="),
            ("csrc/kernel.cuh", "= 2", "= 3"),
            ("pyproject.toml", "[tool.hipext]", '[tool.hipext]\ndefines = ["FAST"]'),
            ("pyproject.toml", "[tool.hipext]", '[tool.hipext]\ncuda.flags = ["--use_fast_math"]'),
        ],
    )
    def test_an_edit(self, look, project, release, name, old, new):
        project.edit(name, old, new)
        assert "built from other sources" in look(release.wheel.path.parent)

    def test_an_option_counts_only_when_it_is_on(self, look, project, release, monkeypatch):
        project.edit(
            "pyproject.toml",
            "[tool.uv]",
            '[[tool.hipext.overrides]]\nif.env.SMALL = true\ndefines = ["SMALL"]\n[tool.uv]',
        )
        project.edit("csrc/kernel.hip", "= 3", "= 4")
        assert is_hit(look(release.wheel.path.parent))
        monkeypatch.setenv("SMALL", "1")
        assert "built from other sources" in look(release.wheel.path.parent)

    def test_a_generators_template(self, project):
        project.configure(
            extension(more='generate = [["{python}", "tools/make.py"]]'), {"tools/make.py": "", "tools/kernel.in": "a"}
        )
        before = inputs_of(project)
        assert inputs_of(project.write({"tools/kernel.in": "b"})) != before

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            (lambda manifest: manifest["abi"].update(cxx11=False), "C++ ABIs differ"),
            (lambda manifest: manifest["torch"].update(version="2.13.0+cu130"), "changes with each minor version"),
            (lambda manifest: manifest["torch"].update(version="2.14.0.dev20260701+cu130"), "nightly"),
            (lambda manifest: manifest.update(backend="rocm"), "it is for rocm"),
            (lambda manifest: manifest.update(debug=True), "debug build"),
            (lambda manifest: manifest.update(format=2), "newer hipext"),
            (lambda manifest: manifest.update(extensions=7), "damaged"),
            (lambda manifest: manifest["extensions"].pop(), "it lacks twins._nvidia"),
            (lambda manifest: manifest["extensions"][0].update(file="twins/__init__.py"), "which this build would not"),
            (lambda manifest: manifest["extensions"][0].update(archs=["9.0"]), "no code for 8.6, only for 9.0"),
            (lambda manifest: manifest["extensions"][0].update(archs=["8.6"]), "though its manifest says so"),
        ],
    )
    def test_the_manifest(self, look, release, tmp_path, change, reason):
        assert reason in look(release.altered(tmp_path / "wheels", manifest=change).parent)

    def test_fields_from_a_later_release_are_passed_over(self, look, release, tmp_path):
        assert is_hit(
            look(release.altered(tmp_path / "wheels", manifest=lambda manifest: manifest.update(new=1)).parent)
        )

    def test_no_manifest(self, look, release, tmp_path):
        assert "has no hipext.json" in look(
            release.altered(tmp_path / "wheels", members={"hipext.json": lambda data: None}).parent
        )

    def test_a_newer_glibc(self, look, release, tmp_path):
        assert fit.system_versions()["GLIBC"] < (9,)
        newer = {".so": lambda data: data.replace(b"GLIBC_2.", b"GLIBC_9.")}
        assert "it needs glibc 9." in look(release.altered(tmp_path / "wheels", members=newer).parent)

    @pytest.mark.parametrize(
        ("member", "reason"),
        [("../evil.py", "leads out"), ("/etc/evil", "leads out"), ("twins/extra.py", "disagrees with its RECORD")],
    )
    def test_an_added_member(self, look, release, tmp_path, member, reason):
        with zipfile.ZipFile(path := release.altered(tmp_path / "wheels"), "a") as archive:
            archive.writestr(zipfile.ZipInfo(member), "")
        assert reason in look(path.parent)

    def test_a_binary_that_is_not_the_recorded_one(self, look, release, tmp_path):
        with (
            zipfile.ZipFile(release.wheel.path) as old,
            zipfile.ZipFile(tmp_path / release.wheel.path.name, "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name) + (b"x" if name.endswith(".so") else b""))
        assert "disagrees with its RECORD" in look(tmp_path)

    def test_a_debug_build(self, look, release):
        assert "never uses a prebuilt" in look(release.wheel.path.parent, debug="1")

    def test_an_editable_build(self, project, release, tmp_path):
        settings = {"prebuilt": "only", "prebuilt-urls": release.wheel.path.parent}
        assert (
            "never uses a prebuilt"
            in project.fixture("twins").hook("build_editable", tmp_path, settings, fails=True).stderr
        )


def _drip(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b"x")


class TestTheNetwork:
    @pytest.mark.parametrize(
        ("route", "limit", "reason"),
        [
            (None, None, "not found (HTTP 404)"),
            (lambda handler: handler.reply(b"", 503), None, "HTTP 503"),
            (b"<html>sign in to this network</html>", None, "not a sound wheel"),
            (lambda handler: handler.reply(b"PK", Content_Length=9999), None, "cut short"),
            (lambda handler: handler.server.closing.wait(), (fetch, "READ_SECONDS", 0.2), "timed out"),
            (_drip, (lookup, "TOTAL_SECONDS", 1), "took more than 1 seconds"),
            (lambda handler: handler.reply(b"", Content_Length=2**33), None, "larger than the limit of 4096 MB"),
            (
                lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 2**21),
                (lookup, "LARGEST_WHEEL", 2**20),
                "limit of 1 MB",
            ),
            (lambda handler: handler.reply(b"", 302, Location="file:///dev/null"), None, "is not HTTPS"),
        ],
    )
    def test_faults(self, look, release, server, monkeypatch, route, limit, reason):
        if limit:
            monkeypatch.setattr(*limit)
        server.routes[f"/{release.wheel.path.name}"] = route
        assert reason in look(f"{server.url}/{release.wheel.path.name}")

    def test_plain_http_is_for_loopback_only_also_after_a_redirect(self, look, server, monkeypatch):
        monkeypatch.setattr(fetch, "_is_loopback", lambda url: url.startswith(server.url + "/"))
        with serving() as remote:
            server.routes["/twins/"] = lambda handler: handler.reply(b"", 302, Location=remote.url)
            assert look(remote.url, server.url).count("is not HTTPS") == 2
            assert not remote.seen

    @pytest.mark.parametrize(
        ("url", "local"),
        [
            ("http://127.9.0.1", True),
            ("http://[::1]:80", True),
            ("http://localhost.example", False),
            ("http://127.0.0.1@example", False),
        ],
    )
    def test_what_counts_as_loopback(self, url, local):
        assert fetch._is_loopback(url) == local

    @pytest.mark.parametrize("url", ["https://u:p@ss@host/a", "https://u:p#ss@host/a", "https://host/a?token=p@ss"])
    def test_secrets_with_odd_characters(self, url):
        assert fetch.redact(url) == "https://host/a"

    def test_a_fault_does_not_end_the_search(self, look, release):
        unreachable = f"http://127.0.0.1:{closed_port()}/{{filename}}"
        assert "cannot be reached" in look(unreachable)
        assert is_hit(look(unreachable, "http://[broken", release.wheel.path.parent))

    @pytest.mark.parametrize(
        ("page", "content_type"),
        [
            (b"<html><![foo[ x ]]></html>", "text/html"),
            (b'<base href="http://["><a href="x">x</a>', "text/html"),
            (b"[" * 10**5, "application/vnd.pypi.simple.v1+json"),
            (b'{"files": [{"filename": 7, "url": "", "hashes": {}}]}', "application/vnd.pypi.simple.v1+json"),
        ],
        ids=["marked section", "base", "nesting", "types"],
    )
    def test_nor_does_a_page_that_breaks_its_parser(self, look, release, server, page, content_type):
        server.routes["/twins/"] = lambda handler: handler.reply(page, Content_Type=content_type)
        assert re.search("it is not a package index|it lists no such wheel", look(server.url))
        assert is_hit(look(server.url, release.wheel.path.parent))

    def test_nor_does_a_fault_that_nobody_foresaw(self, look, release, server, monkeypatch):
        def fail(*arguments):
            raise ZeroDivisionError("s3cret")

        monkeypatch.setattr(fetch.Fetcher, "save", fail)
        sources = server.url, f"{server.url}/{release.wheel.path.name}"
        said = look(*sources)
        assert said.count("it cannot be read (ZeroDivisionError)") == 2
        assert "s3cret" not in said
        assert is_hit(look(*sources, release.wheel.path.parent))

    def test_nor_does_a_dead_link_before_a_good_one(self, look, release, server):
        name = release.wheel.path.name
        links = f'<a href="http://127.0.0.1:{closed_port()}/{name}">a</a><a href="/{name}">b</a>'
        server.routes |= {"/twins/": links.encode(), f"/{name}": release.wheel.path.read_bytes()}
        assert is_hit(look(server.url))

    @pytest.mark.parametrize("base", ["{url}/files/", "../../files/", "/files/index.html"])
    def test_links_start_from_the_pages_base(self, look, release, server, base):
        name = release.wheel.path.name
        page = f'<base target="x"><BASE HREF="{base.format(url=server.url)}"><base href="/b/"><a href="{name}">a</a>'
        server.routes |= {"/simple/twins/": page.encode(), f"/files/{name}": release.wheel.path.read_bytes()}
        assert is_hit(look(f"{server.url}/simple"))

    def test_a_wrong_hash(self, look, release, server):
        name = release.wheel.path.name
        server.routes |= {
            "/twins/": f'<a href="/{name}#sha256={"0" * 64}">{name}</a>'.encode(),
            f"/{name}": release.wheel.path.read_bytes(),
        }
        assert "hash is not the published one" in look(server.url)

    def test_a_remote_page_cannot_name_a_local_file(self, look, release, server):
        wheel = release.wheel.path
        for page in (f'<a href="{wheel.as_uri()}">', f'<base href="{wheel.as_uri()}"><a href="{wheel.name}">'):
            server.routes["/twins/"] = page.encode()
            assert "is not HTTPS" in look(server.url)

    def test_the_login_of_an_index_reaches_only_its_own_server(self, look, release, server):
        name = release.wheel.path.name
        with serving() as other:
            links = f'<a href="{other.url}/{name}">{name}</a><a href="{server.url}/{name}">{name}</a>'
            server.routes |= {"/twins/": links.encode(), f"/{name}": release.wheel.path.read_bytes()}
            assert is_hit(look(server.url.replace("://", "://user:s3cret@")))
        assert ["Authorization" in headers for _, headers in server.seen + other.seen] == [True, True, False]

    def test_certificates_proxies_and_credentials(self, look, release, server, tmp_path, monkeypatch, capsys):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        with serving(authority) as secure:
            secure.routes[f"/{release.wheel.path.name}"] = release.wheel.path.read_bytes()
            url = secure.url.replace("://", "://user:s3cret@") + "/{filename}?token=s3cret"
            said = look(url)
            assert "certificate is not trusted" in said
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            monkeypatch.setenv("HTTPS_PROXY", f"http://user:s3cret@127.0.0.1:{closed_port()}")
            said += look(url)
            assert "the proxy cannot be reached" in said
            monkeypatch.setenv("HTTPS_PROXY", server.url)
            assert is_hit(look(url))
            assert server.seen[0][0] == secure.url.partition("//")[2]
            assert "Authorization" in secure.seen[-1][1]
        assert "s3cret" not in said + capsys.readouterr().err
