"""Runs the agent's image as the DaemonSet asks, beside two containers that talk to each other.

containers.py podman|containerd DEPLOY PACKAGE SERVER_NETNS CLIENT_NETNS SERVER_ADDRESS

It needs a mount namespace of its own, and leaves in its working folder: records, log, each container's id in server
and client, doctor and doctor-without-mounts. There is no kubelet, so under containerd it makes the kubelet's links itself.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import yaml

runtime, deploy, package, server_netns, client_netns, address = sys.argv[1:]
pod = list(yaml.safe_load_all(open(f"{deploy}/daemonset.yaml")))[-1]["spec"]["template"]["spec"]
(agent,) = pod["containers"]
security = agent["securityContext"]
assert pod["hostNetwork"] and pod["hostPID"] and security["runAsUser"] == 0 and security["readOnlyRootFilesystem"]
assert security["capabilities"]["drop"] == ["ALL"] and security["seccompProfile"]["type"] == "RuntimeDefault"
assert not security["allowPrivilegeEscalation"]
granted = [f"CAP_{name}" for name in security["capabilities"]["add"]]
volumes = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
mounts = [(volumes[mount["name"]], mount["mountPath"], "ro" if mount.get("readOnly") else "rw") for mount in agent["volumeMounts"]]
arguments = [word.replace("$(NODE_NAME)", "node").replace("$(NODE_ADDRESS)", "127.0.0.1") for word in agent["args"]]
IMAGE, BUSYBOX = f"localhost/{agent['image']}", "localhost/busybox:latest"


def run(*words):
    print(f"{time.monotonic():.0f} s:", *words, file=sys.stderr, flush=True)
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_until(has_happened):
    for _ in range(600):
        try:
            if has_happened():
                return
        except OSError:
            pass
        time.sleep(0.25)
    sys.exit(f"gave up waiting: {Path('log').read_text()}")


class Podman:
    start = ["podman", "run", "--pull=never"]
    # The VM has no systemd.
    SETTINGS = '[containers]\nlog_driver = "k8s-file"\n[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nruntime = "runc"\n'

    def __init__(self):
        self.follow_manual()
        usual = [word for word in self.agent("usual", mounts, ["doctor"]) if "seccomp" not in word]
        said = subprocess.run(usual, stdout=subprocess.PIPE, text=True).stdout
        assert "seccomp profile" in said, said

    def follow_manual(self):
        """Its commands also leave seccomp.json, since the usual profile allows bpf only with CAP_SYS_ADMIN."""
        section = Path(f"{deploy}/../docs/containers.md").read_text().split("## Podman")[1].split("##")[0]
        commands = [line for line in section.splitlines() if line.startswith("    ")]
        run("bash", "-ec", "\n".join(['sudo() { "$@"; }', *commands]))
        wait_until(lambda: subprocess.run("podman logs narrows > log 2>&1; grep -q ^ready log", shell=True).returncode == 0)
        run("podman", "stop", "--time=60", "narrows")
        assert run("podman", "wait", "narrows") == "0\n", Path("log").read_text()

    def agent(self, name, mounts, arguments):
        # As the manual says, it gets Podman's names in place of the kubelet's.
        names = [("/var/lib/containers/storage",) * 2 + ("ro",)] if mounts else []
        options = ["--network=host", "--pid=host", "--user=0", "--read-only", "--security-opt=no-new-privileges", "--cap-drop=ALL"]
        options += [f"--security-opt=seccomp={os.getcwd()}/seccomp.json"]
        options += [f"--cap-add={name}" for name in granted] + [f"--volume={':'.join(mount)}" for mount in mounts + names]
        return [*self.start, f"--name={name}", *options, IMAGE, *arguments]

    def workload(self, name, netns, *command):
        return [*self.start, f"--name={name}", f"--cidfile={name}", f"--network=ns:{netns}", BUSYBOX, *command]

    def stop(self, name):
        run("podman", "kill", f"--signal={'TERM' if name == 'agent' else 'KILL'}", name)


class Containerd:
    # What containerd gives a container unless it is told otherwise.
    USUAL = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE"

    def __init__(self):
        Path("containerd.toml").write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
        started.append(subprocess.Popen(["containerd", "--config=containerd.toml", "--log-level=error"]))
        wait_until(Path("/run/containerd/containerd.sock").exists)
        for image in [IMAGE, BUSYBOX]:
            run("podman", "save", "--quiet", "--output=image.tar", image)
            run("ctr", "images", "import", "image.tar")
            os.remove("image.tar")

    def id_of(self, name):
        return hashlib.sha256(name.encode()).hexdigest()

    def agent(self, name, mounts, arguments):
        # Under cgroup v2, the kubelet has each container given a cgroup namespace, and its own cgroup mounted.
        options = ["--net-host", "--with-ns=pid:/proc/1/ns/pid", "--with-ns=cgroup:", "--read-only", "--seccomp"]
        options += [f"--cap-drop=CAP_{name}" for name in self.USUAL.split()] + [f"--cap-add={name}" for name in granted]
        options += ["--mount=type=cgroup,src=cgroup,dst=/sys/fs/cgroup,options=ro"] * (not mounts)
        options += [f"--mount=type=bind,src={source},dst={target},options=rbind:{mode}" for source, target, mode in mounts]
        return ["ctr", "run", *options, IMAGE, self.id_of(name), "/usr/bin/narrows-agent", *arguments]

    def workload(self, name, netns, *command):
        own = self.id_of(name)
        Path(name).write_text(own)
        os.symlink("/dev/null", f"/var/log/containers/{name}-0_shop_{name}-{own}.log")
        return ["ctr", "run", f"--cgroup=/kubepods/besteffort/pod-{name}/{own}", f"--with-ns=network:{netns}", BUSYBOX, own, *command]

    def stop(self, name):
        run("ctr", "tasks", "kill", f"--signal={'SIGTERM' if name == 'agent' else 'SIGKILL'}", self.id_of(name))


for folder in ["/run", "/tmp", "/var/tmp", "/var/lib", "/var/log", "/var/cache", "/opt", "/etc/cni"]:
    if os.path.isdir(folder):
        run("mount", "-t", "tmpfs", "none", folder)
run("ip", "link", "set", "lo", "up")
for folder in ["records", "busybox", "/var/lib/narrows", "/var/log/containers"]:
    os.makedirs(folder)
run("mount", "--bind", "records", "/var/lib/narrows")

Path("containers.conf").write_text(Podman.SETTINGS)
os.environ["CONTAINERS_CONF"] = os.path.abspath("containers.conf")
os.mkdir("context")
shutil.copy(f"{package}/narrows-agent", "context")
run("podman", "build", "--quiet", f"--file={deploy}/Containerfile", f"--tag={IMAGE}", "context")
shutil.copy("/bin/busybox", "busybox")
Path("busybox/index.html").write_text("hello\n")
run("tar", "-cf", "busybox.tar", "-C", "busybox", ".")
run("podman", "import", "--quiet", "busybox.tar", BUSYBOX)

started = []
try:
    engine = {"podman": Podman, "containerd": Containerd}[runtime]()
    for name, given in [("doctor", mounts), ("doctor-without-mounts", [])]:
        said = subprocess.run(engine.agent(name, given, ["doctor"]), stdout=subprocess.PIPE, text=True)
        assert said.returncode == 0, said.stdout
        Path(name).write_text(said.stdout)
    recorder = subprocess.Popen(engine.agent("agent", mounts, [*arguments, "--sample=1"]), stderr=open("log", "w"))
    started.append(recorder)
    probe = agent["readinessProbe"]["httpGet"]["path"]
    wait_until(lambda: recorder.poll() or urllib.request.urlopen(f"http://127.0.0.1:{agent['ports'][0]['containerPort']}{probe}"))
    assert recorder.poll() is None, Path("log").read_text()

    started.append(subprocess.Popen(engine.workload("server", server_netns, "/busybox", "httpd", "-f", "-p", "8080")))
    wait_until(lambda: ":8080" in run("nsenter", f"--net={server_netns}", "ss", "-ltn"))
    ask = f"for time in 1 2 3 4 5; do /busybox wget -q -O - http://{address}:8080/; done; /busybox sleep 2"
    assert run(*engine.workload("client", client_netns, "/busybox", "sh", "-c", ask)) == "hello\n" * 5
    for name in ["server", "agent"]:
        engine.stop(name)
    assert recorder.wait(60) == 0, Path("log").read_text()
finally:
    for process in started:
        process.kill()
