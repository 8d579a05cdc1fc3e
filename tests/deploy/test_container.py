# SPDX-License-Identifier: Apache-2.0
"""The image, and the DaemonSet. There is no Kubernetes here: buildah runs the pod's containers on
each host, with the commands, users, capabilities and volumes that the manifest gives them."""

import os

import yaml
from machines import output

from harness import BUILD, ROOT
from harness.clusters import eventually
from harness.users import open_to_other_users

MANIFEST = ROOT / "packaging" / "daemonset.yaml"
JOB_GROUP = 773
# Named one by one, since buildah adds none back to a container that drops them all.
DEFAULT_CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE
    NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"""


def test_the_manifest_fits_kubernetes_schemas():
    report = output(BUILD / "kubernetes" / "bin" / "kubernetes-validate", "--strict", MANIFEST)
    assert report.count(" passed for ") == 2, report


def run_in(container, volumes, command):
    """The command line that runs a command as a container of the pod."""
    security = container["securityContext"]
    assert security["capabilities"]["drop"] == ["ALL"]
    kept = security["capabilities"].get("add", [])
    return [
        *("buildah", "run", "--network=host", "--pid=host"),
        f"--user={security['runAsUser']}:{security['runAsGroup']}",
        *(f"--cap-drop=CAP_{name}" for name in DEFAULT_CAPABILITIES.split() if name not in kept),
        *(
            f"--volume={volumes[mount['name']]}:{mount['mountPath']}"
            + (":ro" if mount.get("readOnly") else "")
            for mount in container["volumeMounts"]
        ),
        output("buildah", "from", "--pull-never", container["image"]).strip(),
        *("--", *command),
    ]


def test_the_daemonsets_pods_serve_a_job(make_cluster):
    config, daemonset = yaml.safe_load_all(MANIFEST.read_text())
    pod = daemonset["spec"]["template"]["spec"]
    assert pod["hostNetwork"]
    assert pod["hostPID"]
    cluster = make_cluster(link="veth", mtu=1500, start=False)
    open_to_other_users(cluster)
    for name, text in config["data"].items():
        (cluster.directory / name).write_text(text)

    for host in cluster.hosts:
        volumes = {"sockets": host.directory, "config": cluster.directory}
        for container in pod["initContainers"]:
            done = host.run(run_in(container, volumes, container["command"]))
            assert done.poll() == 0, done.output
        (container,) = pod["containers"]
        host.spawn(run_in(container, volumes, container["command"]), log=host.log)
        probe = run_in(container, volumes, container["readinessProbe"]["exec"]["command"])
        eventually(lambda host=host, probe=probe: host.run(probe).poll() == 0, "the pod")
        assert os.stat(host.socket).st_gid == JOB_GROUP

    job = cluster.run(["sml-perf", "-b4", "-e4M", "-f32"], env={"SML_RENDEZVOUS": None})
    assert "0 OK" in job.outputs[0]
