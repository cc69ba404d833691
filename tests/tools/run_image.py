"""Runs a function's container as its own user: run_image.py CONTAINER BUILDAH...

It passes if the function takes an event from the Lambda Runtime API, and calls a server by name
over TLS. That server's authority is added to the container's own bundle, and nothing points to it.
"""

import json
import platform
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROCESSORS = {"amd64": "x86_64", "arm64": "aarch64"}
BUNDLE = "etc/ssl/certs/ca-certificates.crt"


class Lambda(BaseHTTPRequestHandler):
    """The Runtime API, and over TLS both AWS and CloudFormation's bucket."""

    event: dict[str, str] = {}
    over_tls: list[str] = []
    reported = threading.Event()

    def do_GET(self) -> None:
        if self.reported.is_set():
            return
        self.send_response(200)
        self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
        self.send_header("Lambda-Runtime-Deadline-Ms", str(int(time.time() + 60) * 1000))
        self.end_headers()
        self.wfile.write(json.dumps(self.event).encode())

    def do_PUT(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        if isinstance(self.connection, ssl.SSLSocket):
            self.over_tls.append(self.headers.get("X-Amz-Target", self.command))
        else:
            self.reported.set()
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, format: str, *args: object) -> None:
        pass


def certify(folder: Path) -> ssl.SSLContext:
    """Writes authority.pem, and gives a server's context for localhost that it has signed."""
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 1"
    for words in (
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        "-subj /CN=localhost -keyout server.key -out server.pem"
        " -CA authority.pem -CAkey authority.key"
        " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {words}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


def serve(context: ssl.SSLContext | None) -> ThreadingHTTPServer:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Lambda)
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main(container: str, buildah: list[str], folder: Path) -> None:
    image = json.loads(subprocess.check_output([*buildah, "inspect", container]))["OCIv1"]
    user, command = image["config"].get("User", "0"), image["config"]["Entrypoint"]
    if user.startswith(("0", "root")):
        sys.exit(f"{container} runs as root")
    root = Path(subprocess.check_output([*buildah, "mount", container], text=True).strip())
    api, aws = serve(None), serve(certify(folder))
    trusted = (root / BUNDLE).read_text() + (folder / "authority.pem").read_text()
    (root / BUNDLE).write_text(trusted)
    if (processor := PROCESSORS[image["architecture"]]) != platform.machine():
        shutil.copy(f"/usr/bin/qemu-{processor}-static", root / "qemu")
        command = ["/qemu", *command]

    url = f"https://localhost:{aws.server_port}"
    Lambda.event = {"RequestType": "Delete", "ResourceType": "Custom::RouteCheck"}
    Lambda.event["ResponseURL"] = url
    environment = {
        "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "256",
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
    }
    for name in ("AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_FUNCTION_VERSION", "AWS_ACCESS_KEY_ID"):
        environment[name] = "testing"
    for name in ("AWS_SECRET_ACCESS_KEY", "STACK_NAME", "TABLE_NAME", "SCHEDULE_RULE"):
        environment[name] = "testing"
    run = [*buildah, "run", "--isolation=chroot", "--network=host"]
    run += [f"--env={name}={value}" for name, value in environment.items()]
    function = subprocess.Popen(
        [*run, container, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    has_reported = Lambda.reported.wait(90)
    # With its Runtime API gone the function ends.
    api.shutdown()
    api.server_close()
    log, _ = function.communicate(timeout=60)
    if not (has_reported and Lambda.over_tls):
        sys.exit(f"{container} took no event, or made no TLS call:\n{log}")
    print(f"{container}, as user {user}, sent over TLS: {', '.join(sorted(set(Lambda.over_tls)))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
