"""The real `serve` command and other servers, as processes."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import requests
from werkzeug import Client, Request, Response

from tests.support.postgres import missing
from tests.support.visits import Visit


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def listening(port, log, program, *arguments, **options):
    """Run a program that listens on this port, and skip the test if it is not installed."""

    def listens():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [shutil.which(program) or missing(program), *arguments]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            eventually(listens)
            yield process
        finally:
            process.terminate()


class Server:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().split()[1].removesuffix("/demo")
        self.dashboard = process.stdout.readline().split()[1]
        assert requests.get(f"{self.url}/healthz", timeout=60).ok

    def is_ready(self):
        return requests.get(f"{self.url}/readyz", timeout=60).ok

    def processes(self, command=""):
        family = psutil.Process(self.process.pid).children(recursive=True)
        return [member for member in family if is_alive(member) and command in " ".join(member.cmdline())]

    def post(self, path, **options):
        return requests.post(self.url + path, timeout=60, **options)

    def client(self):
        """A client like Flask's test client, whose requests go to this server over HTTP."""

        @Request.application
        def forward(request):
            url, headers = self.url + request.full_path, dict(request.headers)
            reply = requests.request(
                request.method, url, data=request.get_data(), headers=headers, timeout=60
            )
            return Response(reply.content, reply.status_code, list(reply.headers.items()))

        return Client(forward)

    def visit(self, engine, sitekey, secret=""):
        def post(path, body, address):
            return self.post(path, json=body, headers={"X-Forwarded-For": address}).json()

        return Visit(engine, post, sitekey, secret, origin="http://localhost")

    def solved_challenge(self, engine, sitekey):
        """The body of a right answer, not yet sent."""
        visit = self.visit(engine, sitekey)
        grid = visit.grid()
        return visit.asking | {"challenge": grid["id"], "selected": visit.right(grid)}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def serving(*options, **popen):
    command = [sys.executable, "-m", "captcha_server", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
