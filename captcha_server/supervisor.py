"""Starting gunicorn and the generator, restarting them, and leaving neither behind."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from captcha_server.errors import CaptchaError

_RESTART_SECONDS = 2
_STOP_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """A `captcha-server` command that runs until it is stopped."""

    name: str
    arguments: Sequence[str]
    fds: Sequence[int] = ()

    def start(self) -> subprocess.Popen[bytes]:
        # Its own session keeps Ctrl-C from reaching it before the supervisor's orderly stop does.
        command = [sys.executable, "-P", "-m", "captcha_server", *self.arguments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=self.fds, start_new_session=True)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CaptchaError(f"Cannot listen on {host} port {port}: {error.strerror}.") from error


def supervise(services: Sequence[Service]) -> None:
    """Keep the services running until a signal says to stop."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    running = [service.start() for service in services]
    try:
        while not signals:
            time.sleep(0.1)
            for index, (service, process) in enumerate(zip(services, running, strict=True)):
                if process.poll() is not None and not signals:
                    log.error(
                        "The %s stopped with status %d. Restarting it.", service.name, process.returncode
                    )
                    time.sleep(_RESTART_SECONDS)
                    running[index] = service.start()
    finally:
        for process in running:
            process.terminate()
        for process in running:
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def stop_with_supervisor() -> None:
    """In a service: stop when standard input closes, which it does even if the supervisor is killed."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
