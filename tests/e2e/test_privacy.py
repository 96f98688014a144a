"""Nothing leaves the machine, or its owner's hands, unasked."""

import json
import signal
import subprocess
import sys

from shortlist.config import Config
from tests.support.namespaces import unshared
from tests.support.server import Server, clean_env, document, run_cli

# Runs a command where loopback is the only network, then prints how often anything tried to reach beyond it.
ONLY_LOOPBACK = """
import fcntl, json, socket, struct, subprocess, sys
SIOCSIFFLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
rows = [line.split() for line in open("/proc/net/snmp")]
counters = {}
for names, values in zip(rows[::2], rows[1::2]):
    counters |= {names[0] + name: int(value) for name, value in zip(names[1:], values[1:])}
print(json.dumps(counters["Ip:OutNoRoutes"] + counters["Udp:OutDatagrams"]))
"""


def attempts_to_reach_out(command, home):
    """With none of the variables by which this machine may have switched telemetry off."""
    home.mkdir(exist_ok=True)
    switches = ("TELEMETRY", "DO_NOT_TRACK", "OFFLINE", "XDG_", "PROXY")
    env = {name: value for name, value in clean_env().items() if not any(word in name.upper() for word in switches)}
    env |= {"HOME": str(home), "SHORTLIST_LOCAL__CACHE_DIR": str(Config().local.cache_dir)}
    wrapped = [*unshared("--net"), sys.executable, "-c", ONLY_LOOPBACK, *command]
    result = subprocess.run(wrapped, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_whole_pipeline_reaches_for_no_network_and_leaves_no_device_id(tmp_path):
    # Converts the default models, if no other test has yet.
    run_cli("check")
    assert attempts_to_reach_out([sys.executable, "-m", "shortlist", "demo"], tmp_path / "home") == 0
    assert list((tmp_path / "home").rglob("*")) == []


def test_that_check_notices_an_attempt(tmp_path):
    """The address is one reserved for documentation, and the namespace has no route to any."""
    attempt = "import socket; socket.socket().connect_ex(('192.0.2.1', 9))"
    assert attempts_to_reach_out([sys.executable, "-c", attempt], tmp_path) > 0


def test_libraries_telemetry_is_off_before_they_load():
    check = (
        "import shortlist, huggingface_hub.constants as hub, os\n"
        "print(hub.HF_HUB_DISABLE_TELEMETRY, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    env = clean_env({"HF_HUB_DISABLE_TELEMETRY": "0", "ORT_DISABLE_TELEMETRY": "0"})
    assert subprocess.check_output([sys.executable, "-c", check], env=env, text=True) == "True 1\n"


def test_data_is_its_owner_s_alone_in_a_folder_that_others_can_read(tmp_path):
    running = Server(tmp_path, {"rerank": {"chain": []}})
    running.data_dir.mkdir(0o755)

    def readable_by_others():
        return [path.name for path in running.data_dir.iterdir() if path.stat().st_mode & 0o077 and path.stat().st_size]

    with running:
        running.collection([document("a", "confidential")], embedder="none")
        assert readable_by_others() == []
        running.stop(signal.SIGKILL)
        for path in running.data_dir.iterdir():
            path.chmod(0o755)
        running.start()
        assert set(readable_by_others()) <= {"reserve"}
