"""Runs a workflow's jobs as GitHub's runner would. Its scripts are the real ones, and its actions are fakes."""

import fnmatch
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.ci import github
from tests.ci.images import BASE_PYTHON
from tests.rig import release_tools
from tests.support import executable, need, run
from tests.wheels.indexes import publish


class Job:
    """One job, on a new machine."""

    def __init__(self, runner, definition, matrix, index):
        self.runner, self.definition = runner, definition
        self.root = Path(tempfile.mkdtemp(dir=runner.folder))
        self.workspace, self.temp, self.bin = (self.root / name for name in ("work", "temp", "bin"))
        self.workspace.mkdir()
        self.temp.mkdir()
        self.context = {
            **{f"matrix.{name}": value for name, value in matrix.items()},
            "github.sha": "abc",
            "github.token": "token",
            "github.repository": github.REPOSITORY,
            "github.ref_type": "tag",
            "runner.temp": str(self.temp),
            "strategy.job-index": str(index),
        }
        programs = need(release_tools.programs)
        executable(self.bin / "docker", f'exec {sys.executable} {Path(__file__).with_name("docker.py")} "$@"')
        executable(self.bin / "sudo", f'echo "$@" >>{self.root}/sudo.log')
        executable(self.root / "conda/bin/conda", f'mkdir -p "$4/bin" && ln -s {programs}/ccache "$4/bin"')
        (self.bin / "gh").symlink_to(programs / "gh")
        self.environ = {
            **runner.variables,
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.root),
            "CONDA": str(self.root / "conda"),
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_REF_NAME": runner.tag,
            **self.expanded(runner.workflow["env"] | definition.get("env", {})),
        }

    def expanded(self, table):
        def expand(value):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: self.context[found[1]], str(value))

        return {name: expand(value) for name, value in table.items()}

    def holds(self, condition):
        name, operator, value = condition.split()
        return (self.context[name] == value.strip("'")) == (operator == "==")

    def run(self):
        for step in self.definition["steps"]:
            if "if" in step and not self.holds(step["if"]):
                continue
            if "run" in step:
                self.script(step)
            else:
                action = getattr(self, re.search(r"/(.*)@", step["uses"])[1].replace("-", "_"))
                action(**{name.replace("-", "_"): text for name, text in self.expanded(step.get("with", {})).items()})
        return self

    def script(self, step):
        text = step["run"]
        if image := self.environ.get("IMAGE"):  # The image's own files lie in a folder here.
            text = re.sub(r"/opt/python|/etc/rocm_env\.sh", rf"{self.environ['IMAGES']}/{image}\g<0>", text)
        (script := self.temp / "step.sh").write_text(text)
        shell = step.get("shell") or (self.runner.workflow | self.definition)["defaults"]["run"]["shell"]
        shell = "bash --noprofile --norc -eo pipefail {0}" if shell == "bash" else shell
        result = subprocess.run(
            shlex.split(shell.format(script)),
            cwd=self.workspace,
            env=self.environ | self.expanded(step.get("env", {})),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.runner.log += result.stdout
        assert result.returncode == 0, f"{step['name']}:\n{result.stdout}"

    def checkout(self, **options):
        shutil.copytree(self.runner.repository, self.workspace, dirs_exist_ok=True)

    def cache(self, path, **keys):
        self.cached = Path(path)

    def setup_python(self, python_version):
        (self.bin / "python").symlink_to(BASE_PYTHON)

    def upload_artifact(self, name, path, if_no_files_found):
        files = list((self.workspace / path).parent.glob(Path(path).name))
        assert files
        assert name not in self.runner.artifacts
        self.runner.artifacts[name] = files

    def download_artifact(self, pattern, path, merge_multiple):
        before, choices, after = re.split("[{}]", pattern)
        (self.workspace / path).mkdir()
        for choice in choices.split(","):
            for name in fnmatch.filter(self.runner.artifacts, before + choice + after):
                for file in self.runner.artifacts[name]:
                    shutil.copy(file, self.workspace / path)

    def gh_action_pypi_publish(self, skip_existing):
        assert self.definition["permissions"]["id-token"] == "write"
        files = list(self.workspace.glob("dist/*"))
        run(sys.executable, "-m", "twine", "check", *files)
        assert not any(re.search(r"\+|-linux_", file.name) for file in files), "PyPI refuses these names"
        publish(self.runner.site / "simple", *files)

    def upload_pages_artifact(self, path):
        self.pages = self.workspace / path

    def deploy_pages(self):
        shutil.copytree(self.pages, self.runner.site / "pages")


class Runner:
    """`site` is the folder of the server that stands for PyPI and for Pages."""

    def __init__(self, workflow, repository, folder, site, variables):
        self.workflow, self.repository, self.folder, self.site = workflow, repository, folder, site
        self.variables = {name: os.fspath(value) for name, value in variables.items()}
        self.artifacts, self.log, self.tag = {}, "", "v1.0"

    def run(self, name):
        definition = self.workflow["jobs"][name]
        entries = definition["strategy"]["matrix"]["include"] if "strategy" in definition else [{}]
        return [Job(self, definition, matrix, index).run() for index, matrix in enumerate(entries)]
