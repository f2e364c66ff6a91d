"""Two OpenSearch nodes on 127.0.0.1, without authentication, for tests and benchmarks.

    python tests/opensearch_nodes.py install FOLDER    needs micromamba, and 750 MB
    python tests/opensearch_nodes.py start STATE       prints the nodes' address
    python tests/opensearch_nodes.py stop STATE

RANKLOOM_TEST_OPENSEARCH names FOLDER. Tests start nodes of their own, unless RANKLOOM_TEST_NODES names the
STATE folder of running ones.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

VERSION = "3.5.0"
# The others are removed: they slow the start, and some can fetch from other hosts.
MODULES = {"lang-painless", "mapper-extras", "transport-netty4"}
NOBODY = 65534  # OpenSearch refuses to run as root.
SHORT_LIVED = ["-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-AlwaysPreTouch"]
LOGGING = """\
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%p][%c{1.}] %m%n
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
"""


def installation():
    """The folder that RANKLOOM_TEST_OPENSEARCH names, or None if OpenSearch is not installed there."""
    folder = os.environ.get("RANKLOOM_TEST_OPENSEARCH")
    return Path(folder).resolve() if folder and Path(folder, "libexec/opensearch/plugins").is_dir() else None


def install(folder):
    home = folder / "libexec/opensearch"
    if not (home / "lib").is_dir():
        package = ["--override-channels", "-c", "conda-forge", f"opensearch={VERSION}"]
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", folder, *package], check=True)
    for module in (home / "modules").iterdir():
        if module.name not in MODULES:
            shutil.rmtree(module)
    for name in "extensions", "plugins":
        (home / name).mkdir(exist_ok=True)


class Nodes:
    """Only the first node can manage the cluster, so the second may be stopped without losing a quorum."""

    def __init__(self, state):
        self.state = Path(state)
        self.ports = json.loads((self.state / "ports.json").read_text())

    @classmethod
    def launch(cls, state, java_options=SHORT_LIVED):
        """`state` is a new folder, whose parents any user can enter."""
        state = Path(state)
        with ExitStack() as stack:
            servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
            ports = [server.getsockname()[1] for server in servers]
        for node in range(2):
            _configure(state / str(node), node, ports[:2], ports[2:], java_options)
        (state / "ports.json").write_text(json.dumps(ports[:2]))
        state.chmod(0o755)
        nodes = cls(state)
        try:
            nodes.start(0, 1)
        except BaseException:
            nodes.stop(0, 1)
            raise
        return nodes

    @property
    def address(self):
        return "http://" + ",".join(f"127.0.0.1:{port}" for port in self.ports)

    def start(self, *nodes):
        installed, processes = installation(), []
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        for folder in (self.state / str(node) for node in nodes):
            environment = {
                "PATH": os.environ["PATH"],
                "OPENSEARCH_JAVA_HOME": installed / "lib/jvm",
                "OPENSEARCH_PATH_CONF": folder / "config",
                "OPENSEARCH_TMPDIR": folder / "tmp",
            }
            with (folder / "output.txt").open("w") as output:
                command = [installed / "libexec/opensearch/bin/opensearch"]
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                processes.append(subprocess.Popen(command, env=environment, cwd=folder, **streams, **user))
            (folder / "pid").write_text(str(processes[-1].pid))
        deadline = time.monotonic() + 400
        while not all(self._sees_both(port) for port in self.ports):
            if time.monotonic() > deadline or any(process.poll() is not None for process in processes):
                outputs = [(self.state / f"{node}/output.txt").read_text()[-2000:] for node in nodes]
                raise RuntimeError("OpenSearch did not start:\n" + "\n".join(outputs))
            time.sleep(0.5)

    def stop(self, *nodes):
        """As a power cut would."""
        for pid_file in (self.state / f"{node}/pid" for node in nodes):
            if pid_file.exists():
                pid = int(pid_file.read_text())
                with suppress(ProcessLookupError, ChildProcessError, FileNotFoundError):
                    # A pid may have passed to another process since.
                    if str(pid_file.parent).encode() in Path(f"/proc/{pid}/environ").read_bytes():
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)
                pid_file.unlink()

    def _sees_both(self, port):
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", "/_cluster/health?cluster_manager_timeout=1s")
            return json.load(connection.getresponse()).get("number_of_nodes") == 2
        return False


def _configure(folder, node, http_ports, transport_ports, java_options):
    settings = {
        "cluster.name": f"rankloom-{transport_ports[0]}",
        "node.name": f"node{node}",
        "node.roles": ["data", "cluster_manager"] if node == 0 else ["data"],
        "node.attr.zone": "ab"[node],
        "path.data": str(folder / "data"),
        "path.logs": str(folder / "logs"),
        "network.host": "127.0.0.1",
        "http.port": http_ports[node],
        "transport.port": transport_ports[node],
        "discovery.seed_hosts": [f"127.0.0.1:{port}" for port in transport_ports],
        "cluster.initial_cluster_manager_nodes": ["node0"],
        "cluster.routing.allocation.disk.threshold_enabled": False,
    }
    for name in "config", "data", "logs", "tmp":
        (folder / name).mkdir(parents=True)
    options = [*java_options, f"-Djava.io.tmpdir={folder / 'tmp'}", "-javaagent:agent/opensearch-agent.jar"]
    (folder / "config/jvm.options").write_text("\n".join(options))
    (folder / "config/log4j2.properties").write_text(LOGGING)
    (folder / "config/opensearch.yml").write_text(
        "".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items())
    )
    if os.geteuid() == 0:
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", folder]:
            install(Path(folder).resolve())
        case ["start", state] if installation():
            print(Nodes.launch(Path(state).resolve()).address)
        case ["stop", state]:
            Nodes(Path(state).resolve()).stop(0, 1)
        case _:
            sys.exit(__doc__)
