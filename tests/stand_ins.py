"""Loopback stand-ins for the Hub and for a server that holds both adapters."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


@contextmanager
def serving(respond, concurrently=False):
    """Yields a URL. `respond(method, path, headers, body)` returns a status, a body and headers."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply, headers = respond(self.command, unquote(urlparse(self.path).path), self.headers, body)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = handle_request

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer if concurrently else HTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Hub:
    """`commits` holds, for each repository, all its files after each commit."""

    def __init__(self, token):
        self.token, self.commits = token, {}

    def __call__(self, method, path, headers, body):
        if method == "POST" and path != "/api/validate-yaml" and headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"error": "Invalid credentials"}, {}
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request.get('organization') or 'user'}/{request['name']}"
            self.commits.setdefault(repo, [{}])
            return 200, {"url": f"http://{headers['Host']}/{repo}"}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        owner, name, action, _, rest = [*path.removeprefix("/api/models").split("/", 5)[1:], "", "", "", ""][:5]
        repo = f"{owner}/{name}"
        if repo not in self.commits:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        files = self.commits[repo][-1]
        sha = hashlib.sha1(f"{repo}{len(self.commits[repo])}".encode()).hexdigest()
        if action == "preupload":
            modes = [
                {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
                for file in json.loads(body)["files"]
            ]
            return 200, {"files": modes}, {}
        if action == "commit":
            lines = list(map(json.loads, body.splitlines()))
            added = [line["value"] for line in lines if line["key"] == "file"]
            deleted = {line["value"]["path"] for line in lines if line["key"] == "deletedFile"}
            files = {name: content for name, content in files.items() if name not in deleted}
            self.commits[repo].append(files | {file["path"]: base64.b64decode(file["content"]) for file in added})
            return 200, {"commitUrl": f"http://{headers['Host']}/{repo}/commit/{sha}", "commitOid": sha}, {}
        if action == "tree":
            listed = [(name, content) for name, content in files.items() if name.startswith(rest)]
            return (
                200,
                [{"type": "file", "path": name, "size": len(data), "oid": _digest(data)} for name, data in listed],
                {},
            )
        if action == "resolve":
            if rest not in files:
                return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}
            return 200, files[rest], {"ETag": f'"{_digest(files[rest])}"', "X-Repo-Commit": sha}
        return 200, {"id": repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]}, {}


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class AdapterServer:
    """Chat completions by stock PEFT and `generate`, with the adapter that the request names."""

    def __init__(self, base_model, folder):
        self.tokenizer, self.keys = AutoTokenizer.from_pretrained(base_model), set()
        self.model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base_model), folder, "hab")
        self.model.load_adapter(folder / "router", "router")

    def __call__(self, method, path, headers, body):
        request = json.loads(body)
        self.keys.add(headers["Authorization"])
        if path != "/v1/chat/completions" or request["model"] not in self.model.peft_config:
            return 404, {"error": {"message": f"No such model for {headers['Authorization']}"}}, {}
        self.model.set_adapter(request["model"])
        prompt = self.tokenizer.apply_chat_template(
            request["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        bias = [[[int(token)], float(value)] for token, value in request.get("logit_bias", {}).items()]
        with torch.no_grad():
            output = self.model.generate(**prompt, max_new_tokens=request["max_tokens"], sequence_bias=bias or None)
        tokens = output[0, prompt["input_ids"].shape[1] :].tolist()
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": self.tokenizer.decode(tokens, skip_special_tokens=True)},
            "finish_reason": "stop" if tokens[-1] == self.tokenizer.eos_token_id else "length",
        }
        return 200, {"choices": [choice], "usage": {"completion_tokens": len(tokens)}}, {}
