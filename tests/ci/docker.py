"""A fake of `docker run` and `docker exec`. A container sees only its image's variables and those passed to it.

Each image is a folder under $IMAGES with an `environment.json`. The container's files are the host's, so a path outside
the volumes, where a real one would find nothing, is refused.
"""

import argparse
import json
import os
import sys
from pathlib import Path

STATE = Path(os.environ["RUNNER_TEMP"]).with_name("container.json")


def start(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--detach", action="store_true", required=True)
    parser.add_argument("--name", required=True)
    parser.add_argument("--workdir", default="/")
    parser.add_argument("--volume", action="append", default=[])
    parser.add_argument("--env", action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args(words)
    environ = json.loads(Path(os.environ["IMAGES"], options.image, "environment.json").read_text())
    for name, equals, value in (word.partition("=") for word in options.env):
        if equals or name in os.environ:
            environ[name] = value if equals else os.environ[name]
    volumes = [outside for outside, inside in (word.split(":") for word in options.volume) if outside == inside]
    STATE.write_text(json.dumps({options.name: {"environ": environ, "workdir": options.workdir, "volumes": volumes}}))


def execute(name, *command):
    container = json.loads(STATE.read_text())[name]
    for path in (container["workdir"], *(word for word in command if word.startswith("/"))):
        if not any(Path(path).is_relative_to(volume) for volume in container["volumes"]):
            sys.exit(f"{path}: No such file or directory")
    os.chdir(container["workdir"])
    os.execvpe(command[0], command, container["environ"])


if sys.argv[1] == "run":
    start(sys.argv[2:])
elif sys.argv[1] == "exec":
    execute(*sys.argv[2:])
else:
    sys.exit(f"docker {sys.argv[1]} has no fake")
