"""A GitHub Enterprise Server on loopback that enforces the documented limits and fails on request."""

import base64
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from harness import BASE_SHA

TOKEN = "lab-job-credential"
BOT = "github-actions[bot]"
REPOSITORY = "/api/v3/repos/org/shop"
BY_ID = "/api/v3/repositories/7"
INVALID = {"message": "Validation Failed", "errors": [{"resource": "CheckRun", "code": "invalid", "field": "output"}]}


@dataclass
class Fault:
    """Spoils matching requests. With no status the connection just closes; with `applied` the write lands first."""

    method: str
    route: str
    status: int | None = None
    applied: bool = False
    times: int = 1
    headers: dict = field(default_factory=dict)
    message: str = "Spoiled"
    silence: float = 0


@dataclass
class Request:
    method: str
    target: str
    time: float


def check_problems(body):
    output = body["output"]
    yield "no conclusion", body.get("status") == "completed" and not body.get("conclusion")
    yield "no title or summary", not (output.get("title") and output.get("summary"))
    yield "summary too long", len(output["summary"].encode()) > 65535
    yield "too many annotations", len(output["annotations"]) > 50
    yield "above U+FFFF", max(json.dumps(body, ensure_ascii=False)) > "\uffff"
    for one in output["annotations"]:
        yield "bad level", one["annotation_level"] not in {"notice", "warning", "failure"}
        yield "bad line", not 1 <= one["start_line"] <= one["end_line"] < 2**31
        yield "bad path", bool({"", ".", ".."} & set(one["path"].split("/")))
        yield "bad title", len(one["title"]) > 255
        yield "bad message", not 0 < len(one["message"].encode()) <= 64000 or "\0" in one["message"]


def page(items, query):
    size = min(int(query.get("per_page", 30)), 100)
    return items[(int(query.get("page", 1)) - 1) * size :][:size]


class MockApi:
    def __init__(self, tls=None):
        self.checks, self.annotations, self.comments = [], [], []
        self.faults, self.requests, self.rejected = [], [], []
        self.login = BOT
        # The status with which the repository's old name redirects to its id.
        self.renamed = None
        # What GitHub refuses for reasons of its own. Asked of each annotation, summary and comment.
        self.dislikes = lambda part: False
        # Answers to GET, by route within the repository.
        self.answers = {}
        # What the pull request changes.
        self.files = []
        # By revision and path: a file's text, or the whole answer.
        self.trees = {BASE_SHA: {}, "main": {}}
        api = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                api.serve(self)

            do_GET = do_POST = do_PATCH = serve

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}/api/v3"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def fail(self, *args, **how):
        self.faults.append(Fault(*args, **how))

    def sent(self, method):
        return [request for request in self.requests if request.method == method]

    def own_requests(self):
        """All but those that ask what the pull request changes."""
        return [request for request in self.requests if "/pulls/" not in request.target]

    def add_comment(self, login, body):
        self.comments.append({"id": len(self.comments) + 1, "user": {"login": login}, "body": body})
        return self.comments[-1]

    def serve(self, http):
        self.requests.append(Request(http.command, http.path, time.monotonic()))
        body = json.loads(http.rfile.read(int(http.headers.get("Content-Length", 0))) or "{}")
        url = urlsplit(http.path)
        due = (f for f in self.faults if f.times and f.method == http.command and re.search(f.route, url.path))
        fault, headers = next(due, None), {}
        if http.headers["Authorization"] != f"Bearer {TOKEN}" or not http.headers["User-Agent"]:
            status, answer = 401, {"message": "Bad credentials"}
        elif self.renamed and url.path.startswith(REPOSITORY):
            status, answer = self.renamed, {"message": "Moved Permanently"}
            headers = {"Location": f"http://127.0.0.1:{self.port}{http.path.replace(REPOSITORY, BY_ID)}"}
        elif not fault or fault.applied:
            status, answer = self.route(
                http.command, url.path.replace(BY_ID, REPOSITORY), dict(parse_qsl(url.query)), body
            )
        if fault:
            fault.times -= 1
            time.sleep(fault.silence)
            if fault.status is None:
                return
            status, answer, headers = fault.status, {"message": fault.message}, fault.headers
        data = json.dumps(answer).encode()
        http.send_response(status)
        for name, value in {**headers, "Content-Type": "application/json", "Content-Length": len(data)}.items():
            http.send_header(name, str(value))
        http.end_headers()
        http.wfile.write(data)

    def route(self, method, path, query, body):
        if path == "/api/v3/user":
            return (403, {"message": "Forbidden"}) if self.login.endswith("[bot]") else (200, {"login": self.login})
        if path == REPOSITORY:
            return 200, {"default_branch": "main"}
        if method == "GET" and (answer := self.answers.get(path.removeprefix(REPOSITORY + "/"))):
            return 200, answer
        match method, *path.removeprefix(REPOSITORY + "/").split("/"):
            case "GET", "contents", *parts:
                return self.contents(query.get("ref", "main"), unquote("/".join(parts)))
            case "POST", "check-runs":
                return self.write_check(None, body)
            case "PATCH", "check-runs", number:
                return self.write_check(self.checks[int(number) - 1], body)
            case "GET", "check-runs", number:
                return 200, self.checks[int(number) - 1]
            case "GET", "commits", commit, "check-runs":
                found = [c for c in self.checks if (c["head_sha"], c["name"]) == (commit, query["check_name"])]
                return 200, {"check_runs": page(found if query.get("filter") == "all" else found[-1:], query)}
            case "GET", "pulls", "12", "files":
                return 200, page(self.files[:3000], query)
            case "GET", "issues", "12", "comments":
                return 200, page(self.comments, query)
            case "POST", "issues", "12", "comments":
                return self.write_comment(None, body["body"])
            case "PATCH", "issues", "comments", number:
                return self.write_comment(self.comments[int(number) - 1], body["body"])
        return 404, {"message": "Not Found"}

    def contents(self, revision, path):
        if revision not in self.trees:
            return 404, {"message": f"No commit found for the ref {revision}"}
        entry = self.trees[revision].get(path)
        if isinstance(entry, str):
            content = base64.encodebytes(entry.encode()).decode()
            return 200, {"type": "file", "path": path, "encoding": "base64", "content": content}
        inside = [{"path": other} for other in self.trees[revision] if other.startswith(f"{path}/")]
        return (200, entry or inside) if entry or inside else (404, {"message": "Not Found"})

    def reject(self, problems):
        self.rejected += problems
        return 422, {"message": ", ".join(problems)}

    def write_check(self, check, body):
        if not self.login.endswith("[bot]"):
            return 403, {"message": "You must authenticate via a GitHub App."}
        if problems := [problem for problem, present in check_problems(body) if present]:
            return self.reject(problems)
        if any(map(self.dislikes, [body["output"]["summary"], *body["output"]["annotations"]])):
            return 422, INVALID
        if check is None:
            check = {"id": len(self.checks) + 1, "app": {"slug": self.login.removesuffix("[bot]")}, "output": {}}
            self.checks.append(check)
        added = body["output"].pop("annotations")
        self.annotations += added
        body["output"]["annotations_count"] = check["output"].get("annotations_count", 0) + len(added)
        check.update(body)
        return 200, check

    def write_comment(self, comment, text):
        if len(text) > 65536:
            return self.reject(["comment too long"])
        if self.dislikes(text):
            return 422, INVALID
        comment = comment or self.add_comment(self.login, text)
        comment["body"] = text
        return 200, comment
