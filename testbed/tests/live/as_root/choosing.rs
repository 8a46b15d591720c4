//! What the agent may do, what it records, and what it calls containers.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{MetadataExt, chown, symlink},
};

use narrows_testbed::{agent::Agent, programs};

use crate::rig::{Rig, agent_program, files};

const NEEDED: [&str; 3] = ["bpf", "perfmon", "net_admin"];
const NOBODY: u32 = 65_534;

/// Every thread's permitted capabilities.
fn capabilities(agent: &Agent) -> BTreeSet<u64> {
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
    let permitted = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).unwrap();
        let bits = status.lines().find_map(|line| line.strip_prefix("CapPrm:"));
        u64::from_str_radix(bits.unwrap().trim(), 16).unwrap()
    };
    threads.flatten().map(permitted).collect()
}

/// curl, from a new cgroup below the client's.
fn curl_in(rig: &Rig, cgroup: &str, path: &str) {
    let folder = rig.client().cgroup().path().join(cgroup);
    fs::create_dir_all(&folder).unwrap();
    let mut shell = rig.client().command("sh");
    shell.args([
        "-c",
        r#"echo $$ > "$0/cgroup.procs" && exec curl -s -o /dev/null "$1""#,
    ]);
    programs::output(
        shell
            .arg(folder)
            .arg(format!("http://{}/{path}", rig.address())),
    )
    .unwrap();
}

#[test]
fn three_capabilities_are_enough_each_is_needed_and_none_is_kept() {
    let rig = rig!();
    rig.nginx();
    let (out, program) = (rig.path("records"), rig.path("narrows-agent"));
    fs::copy(agent_program(), &program).unwrap();
    fs::create_dir(&out).unwrap();
    chown(&out, Some(NOBODY), Some(NOBODY)).unwrap();
    let start_without = |lacking: &str| {
        let granted = NEEDED.iter().filter(|&&name| name != lacking);
        let granted: String = granted.map(|name| format!(",+{name}")).collect();
        let mut setpriv = rig.lab.tool("setpriv");
        setpriv.args([
            "--clear-groups",
            &format!("--reuid={NOBODY}"),
            &format!("--regid={NOBODY}"),
        ]);
        setpriv.args(
            ["bounding-set", "inh-caps", "ambient-caps"]
                .map(|set| format!("--{set}=-all{granted}")),
        );
        setpriv.arg(&program).env_remove("SUDO_UID");
        Agent::start_as(setpriv, rig.lab.cgroup(), &out, &[])
    };
    for lacking in NEEDED {
        let refusal = start_without(lacking).err().unwrap().to_string();
        assert!(
            refusal.contains(&format!("without CAP_{}:", lacking.to_uppercase())),
            "{refusal}"
        );
    }
    let agent = start_without("").unwrap();
    assert_eq!(capabilities(&agent), [0].into());
    assert_eq!(agent.status("NoNewPrivs").unwrap(), "1");
    rig.curl(&rig.address(), "absent");
    let [servers, _] = rig.finish(agent);
    assert_eq!(servers[0].text("process"), "nginx");
    assert!(servers[0].text("cgroup").ends_with("/server"));
}

#[test]
fn root_keeps_only_what_writing_another_users_files_takes() {
    const CHOWN_AND_DAC_OVERRIDE: u64 = 0b11;
    let rig = rig!();
    for (caller, kept) in [(0, 0), (NOBODY, CHOWN_AND_DAC_OVERRIDE)] {
        let out = rig.path(&caller.to_string());
        let mut program = rig.lab.tool(agent_program());
        program.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, caller.to_string())));
        let agent = Agent::start_as(program, rig.lab.cgroup(), &out, &[]).unwrap();
        assert_eq!(capabilities(&agent), [kept].into());
        agent.stop().unwrap();
        assert_eq!(files(&out, "rpcs")[0].metadata().unwrap().uid(), caller);
    }
}

#[test]
fn filters_choose_ports_peers_and_cgroups() {
    let rig = rig!();
    narrows_testbed::nginx::Nginx::start(&rig.lab, rig.server(), "", "listen 8080;").unwrap();
    let (v4, v6) = (rig.address(), rig.server.near.v6);
    let (client, server) = (rig.client().cgroup().path(), rig.server().cgroup().path());
    let text = |path: &std::path::Path| path.to_str().unwrap().to_owned();
    fs::create_dir(client.join("batch")).unwrap();
    let (batch, subnet) = (text(&client.join("batch")), format!("{v4}/24"));
    let config = rig.path("agent.toml");
    fs::write(&config, "port = [80]\nexclude-peer = [\"::/0\"]\n").unwrap();

    // Each agent watches the client, and perhaps more.
    let cases: [(&[&str], &[&str]); 8] = [
        (&["--port", "8000-8099,22"], &["8080"]),
        (&["--exclude-port", "8080"], &["plain", "v6", "batch"]),
        (&["--peer", &subnet], &["plain", "8080", "batch"]),
        (&["--exclude-peer", &v4], &["v6"]),
        (&["--exclude-cgroup", &batch], &["plain", "8080", "v6"]),
        (
            &["--cgroup", &batch, "--port", "80"],
            &["plain", "v6", "batch"],
        ),
        (
            &["--cgroup", &text(server), "--port", "8080"],
            &["8080", "8080"],
        ),
        (&["--config", &text(&config), "--port", "8080"], &["8080"]),
    ];
    let start = |(number, (options, _)): (usize, &(&[&str], _))| {
        let options = [options, &["--trace", "--sample", "1"][..]].concat();
        Agent::start(
            &rig.lab,
            rig.client().cgroup(),
            &rig.path(&number.to_string()),
            &options,
        )
        .unwrap()
    };
    let agents: Vec<Agent> = cases.iter().enumerate().map(start).collect();
    rig.curl(&v4, "absent");
    rig.curl(&format!("{v4}:8080"), "absent");
    rig.curl(&format!("[{v6}]"), "absent");
    curl_in(&rig, "batch/job", "absent");

    for (number, (agent, (options, expected))) in agents.into_iter().zip(cases).enumerate() {
        agent.stop().unwrap();
        let rows = rig.export(&[&rig.path(&number.to_string())], &[]);
        let which = rows.iter().map(|row| match row {
            _ if [row.int("local_port"), row.int("remote_port")].contains(&8080) => "8080",
            _ if row.text("remote_addr").contains(':') => "v6",
            _ if row.text("cgroup").ends_with("/batch/job") => "batch",
            _ => "plain",
        });
        assert_eq!(which.collect::<Vec<_>>(), expected, "{options:?}");
    }
    let trace = fs::read(&files(&rig.path("0"), "trace")[0]).unwrap();
    let events = narrows_telemetry::trace::Reader::new(&trace)
        .unwrap()
        .flat_map(Result::unwrap);
    assert_eq!(
        events
            .map(|kept| kept.event().connection)
            .collect::<BTreeSet<_>>()
            .len(),
        1
    );
}

/// The cgroups, links and files are laid out as the kubelet, Docker and Podman lay them out.
#[test]
fn pods_and_containers_are_named() {
    let rig = rig!();
    rig.nginx();
    let [in_pod, in_docker, in_podman, nameless] =
        ["a1", "b2", "d4", "c3"].map(|digits| digits.repeat(32));
    let (logs, docker) = (rig.path("containers"), rig.path("docker"));
    fs::create_dir(&logs).unwrap();
    symlink(
        "/absent",
        logs.join(format!("cart-7d9f8-x2x9q_shop_web-app-{in_pod}.log")),
    )
    .unwrap();
    let folder = docker.join("containers").join(&in_docker);
    fs::create_dir_all(&folder).unwrap();
    fs::write(
        folder.join("config.v2.json"),
        r#"{"Config":{"Name":"no"},"Name":"/eager_turing"}"#,
    )
    .unwrap();

    let podman = rig.path("podman");
    fs::create_dir_all(podman.join("overlay-containers")).unwrap();
    let listed = format!(r#"[{{"id":"{in_podman}","names":["till"],"layer":"{nameless}"}}]"#);
    fs::write(podman.join("overlay-containers/containers.json"), listed).unwrap();

    let agent = rig.agent(&[
        "--podman-root",
        podman.to_str().unwrap(),
        "--kubelet-logs",
        logs.to_str().unwrap(),
        "--docker-root",
        docker.to_str().unwrap(),
    ]);
    for cgroup in [
        format!("kubepods.slice/kubepods-pod6f1c3a2e_0d5b.slice/cri-containerd-{in_pod}.scope"),
        format!("system.slice/docker-{in_docker}.scope"),
        format!("machine.slice/libpod-{in_podman}.scope/container"),
        format!("machine.slice/libpod-{nameless}.scope"),
    ] {
        curl_in(&rig, &cgroup, "absent");
    }
    let [_, clients] = rig.finish(agent);
    let columns = ["container", "container_name", "pod", "pod_namespace"];
    let names: Vec<_> = clients
        .iter()
        .map(|row| columns.map(|name| row.0[name].as_str().unwrap_or("-")))
        .collect();
    assert_eq!(
        names,
        [
            [&in_pod[..12], "web-app", "cart-7d9f8-x2x9q", "shop"],
            [&in_docker[..12], "eager_turing", "-", "-"],
            [&in_podman[..12], "till", "-", "-"],
            [&nameless[..12], "-", "-", "-"],
        ]
    );
}
