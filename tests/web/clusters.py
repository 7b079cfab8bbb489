"""Real clusters on loopback addresses: a sandbox from `drover run`, or hosts made one by one."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

TOP = Path(__file__).parents[2]
PROGRAM = TOP / os.environ.get("DROVER", "target/debug/drover")


def until(what, attempt):
    """Repeats the attempt until it gives a true value, and returns that."""
    deadline = time.monotonic() + 60
    while not (found := attempt()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)
    return found


def free_port(address="127.0.0.1"):
    """A free port, with the next two free as well, since etcd takes those."""
    # These lie below the ports that the kernel gives to outgoing connections.
    for port in range(17420, 30000, 3):
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for offset in range(3):
                stack.enter_context(socket.socket()).bind((address, port + offset))
            return port
    raise OSError("no port is free")


def process(*command, **keys):
    return {"name": "server", "process": {"command": list(command)}, **keys}


def service(name, **keys):
    """A service that sleeps, and whose rollouts do not wait."""
    usual = {"resources": [process("sleep", "9999")], "rollout": {"healthy_for": "0s"}}
    return {"kind": "Service", "name": name, **usual, **keys}


class Client:
    """Calling it runs a command against one state folder, and gives the JSON."""

    def __init__(self, state):
        self.state = state
        self.command = [PROGRAM, "--dir", state]

    def attempt(self, *words, text=""):
        command = [*self.command, "--json", *words]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=90)

    def __call__(self, *words, text=""):
        done = self.attempt(*words, text=text)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def apply(self, *specs, flags=()):
        return self("apply", "-f", "-", "--yes", *flags, text=json.dumps(specs))

    def token(self, name, *roles):
        return self("access", "grant", name, *roles)["token"]

    def status_of(self, name):
        return self("why", name)["service"]

    def host_of(self, name):
        return self.status_of(name)["instances"][0]["host"]

    def yaml_of(self, spec):
        return self("export", spec)["yaml"]

    def has_up(self, host):
        hosts = json.loads(self.attempt("status").stdout or "{}").get("hosts", [])
        return any((each["name"], each["state"]) == (host, "up") for each in hosts)


class Sandbox(Client):
    """The agents h1, h2 and h3 with fence devices, and a witness as the only control host."""

    def __init__(self, folder):
        super().__init__(folder / "state")
        self.folder = folder
        self.log = folder / "run.log"
        run = [*self.command, "run", Path(__file__).with_name("specs.yaml"), "--hosts", "3"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(run, stdout=log, stderr=log)

    def wait_for(self, pattern):
        return until(pattern, lambda: re.search(pattern, self.log.read_text()))[0]

    def configure(self, **keys):
        """Stores the Cluster spec. By default no load on this machine makes a host seem lost."""
        self.apply({"kind": "Cluster", "fail_after": "30s", **keys})

    def signal(self, host, kind, number):
        """Signals the host's `daemon` or its `guard`."""
        os.kill(int((self.state / f"throwaway/{host}/{kind}.pid").read_text()), number)

    def close(self):
        # The second signal, unlike the first, does not wait for the services to stop.
        while self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            time.sleep(0.1)


class Host(Client):
    """A control host with a power switch: `drover machine` ends all below it with its input."""

    def __init__(self, folder, number, port):
        self.name = f"h{number}"
        super().__init__(folder / self.name)
        address = f"127.0.11.{number}"
        self.server = f"{address}:{port}"
        self.identity = ["--name", self.name, "--address", address, "--port", str(port)]
        self.machine = None

    def power_on(self):
        self.machine = subprocess.Popen([*self.command, "machine"], stdin=subprocess.PIPE)
        until(f"{self.name} is up", lambda: self.has_up(self.name))

    def power_off(self):
        if self.machine:
            self.machine.stdin.close()
            self.machine.wait()


@contextlib.contextmanager
def control_hosts(folder, count):
    port = free_port("127.0.11.1")
    hosts = [Host(folder, number + 1, port) for number in range(count)]
    first = hosts[0]
    try:
        first("init", *first.identity, "--store", "etcd" if count > 1 else "embedded")
        first.power_on()
        for host in hosts[1:]:
            host("join", first("token", "--role", "control")["token"], *host.identity)
            host.power_on()
        until("all of them vote", lambda: len(first("access", "pin")["servers"]) == count)
        yield hosts
    finally:
        for host in hosts:
            host.power_off()
