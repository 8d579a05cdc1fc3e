# SPDX-License-Identifier: Apache-2.0
"""Hosts of a cluster that each have a bootstrapped Debian, a name and processes of their own."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, ROOT
from harness.clusters import eventually
from harness.users import NOBODY
from sml_local import Job

HERE = Path(__file__).resolve().parent
JOB_SECONDS = 600
PRIVATE_NOTICE = "private daemon"
# All that a user's shell has.
VARIABLES = ["PATH=/srv/venv/bin:/usr/sbin:/usr/bin", "HOME=/nonexistent", "OMP_NUM_THREADS=1"]


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel():
    (path,) = (BUILD / "dist").glob("*.whl")
    return path


def debian_root(*packages):
    return Path(output(HERE / "build-root", *packages).strip())


def losses(text):
    return [float(loss) for loss in re.findall(r"step \d+ loss (\S+)", text)]


class Machine:
    def __init__(self, cluster, host, root, mounts):
        """mounts maps a path in the machine to a folder outside."""
        self._cluster = cluster
        self._host = host
        folder = host.directory / "machine"
        folder.mkdir()
        isolate = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child"]
        pairs = [path for target, source in mounts.items() for path in (source, target)]
        boot = host.spawn(
            [*isolate, HERE / "boot-machine", host.name, root, folder, *pairs],
            log=cluster.new_log(),
        )
        eventually(lambda: boot.output or boot.poll() is not None, "the machine")
        assert boot.output == "ready\n"
        self._enter = [
            *("nsenter", f"--target={boot.pid}", "--mount", "--uts", "--ipc"),
            *(f"--pid=/proc/{boot.pid}/ns/pid_for_children", "chroot", folder / "root"),
        ]

    def spawn(self, script, *, user=NOBODY):
        """Starts a shell command in /srv."""
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        shell = ["env", "--ignore-environment", "--chdir=/srv", *VARIABLES, "sh", "-ec", script]
        return self._host.spawn([*self._enter, *become, *shell], log=self._cluster.new_log())

    def run(self, script, **options):
        """Returns the output. The command must succeed."""
        return Job([self.spawn(script, **options)]).finish(JOB_SECONDS).outputs[0]

    def runs_a_daemon(self):
        return "smld" in self.run("cat /proc/[0-9]*/comm || true").split()


def boot(cluster, root, shared, *, service=False):
    """Every machine has the folder `shared` at /srv, and PyTorch at /opt."""
    (pytorch,) = Path(os.environ["TORCH_ENVS"]).glob("torch-newest/lib/*/site-packages")
    mounts = {"/srv": shared, "/opt": pytorch}
    return [
        Machine(cluster, host, root, mounts | ({"/run/sml": host.directory} if service else {}))
        for host in cluster.hosts
    ]


def install(machine, shared):
    """Installs the wheel as nobody, into /srv/venv. PyTorch is borrowed, to save its download."""
    shutil.copy(wheel(), shared)
    shutil.copy(ROOT / "examples" / "train.py", shared)
    os.chown(shared, NOBODY, NOBODY)
    machine.run("/usr/bin/python3 -m venv venv && pip install --no-index smlclient-*.whl")
    (packages,) = shared.glob("venv/lib/*/site-packages")
    (packages / "pytorch.pth").write_text("/opt\n")
    torchrun = shared / "venv" / "bin" / "torchrun"
    torchrun.write_text("#!/srv/venv/bin/python\nfrom torch.distributed.run import main\nmain()\n")
    torchrun.chmod(0o755)
