"""As much of GitHub's API for releases as the real `gh` asks for. The assets are files under `folder`."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from tests.wheels.servers import Handler, serving

REPOSITORY = "owner/project"
_RELEASES = f"/api/v3/repos/{REPOSITORY}/releases"


class _Api(Handler):
    def release(self, tag):
        url = f"{self.server.url}{_RELEASES}"
        assets = [
            {"name": file.name, "size": file.stat().st_size, "url": f"{url}/assets/{tag}/{file.name}"}
            for file in sorted((self.server.folder / tag).iterdir())
        ]
        links = {"url": f"{url}/{tag}", "upload_url": f"{url}/{tag}/assets{{?name,label}}", "html_url": url}
        return {"id": 1, "tag_name": tag, "draft": tag in self.server.drafts, "assets": assets, **links}

    def answer(self, parts, query, body):
        folder = self.server.folder
        match self.command, parts:
            case "POST", ["", "api", "graphql"]:
                found = {"ref": {"id": "1"}} if b"ref(" in body else {"release": None}
                return 200, {"data": {"repository": found}}
            case "GET", []:
                return 200, [self.release(tag.name) for tag in sorted(folder.iterdir())]
            case "GET" | "HEAD", ["tags", tag] if (folder / tag).exists() and tag not in self.server.drafts:
                return 200, self.release(tag)
            case "GET", ["assets", tag, name]:
                return 200, (folder / tag / name).read_bytes()
            case "POST", []:
                (folder / (tag := json.loads(body)["tag_name"])).mkdir()
                if json.loads(body)["draft"]:
                    self.server.drafts.add(tag)
                return 201, self.release(tag)
            case "POST", [tag, "assets"] if not (file := folder / tag / query["name"][0]).exists():
                file.write_bytes(body)
                return 201, {"name": file.name}
            case "POST", [_, "assets"]:
                return 422, {"message": "Validation Failed", "errors": [{"code": "already_exists"}]}
            case "PATCH", [tag]:
                self.server.drafts.discard(tag)
                return 200, self.release(tag)
        return 404, {"message": "Not Found"}

    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, url.path))
        parts = unquote(url.path).split("/")
        if url.path.startswith(_RELEASES):
            parts = parts[len(_RELEASES.split("/")) :]
        status, content = self.answer(parts, parse_qs(url.query), body)
        kind = "application/octet-stream"
        if not isinstance(content, bytes):
            content, kind = json.dumps(content).encode(), "application/json"
        self.reply(b"" if self.command == "HEAD" else content, status, Content_Type=kind)

    do_HEAD = do_POST = do_PATCH = do_DELETE = do_GET


@contextmanager
def serving_releases(folder, authority):
    folder.mkdir(parents=True)
    with serving(authority) as server:
        server.RequestHandlerClass, server.folder, server.drafts = _Api, folder, set()
        yield server
