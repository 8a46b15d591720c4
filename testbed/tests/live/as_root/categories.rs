//! Who an RPC belongs to, against what the test itself arranged.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, process::Stdio};

use narrows_testbed::{agent::Agent, nginx::Nginx, programs};

use super::http::{fetch_all, serve_files};
use crate::rig::{agent_program, column, sizes};

#[test]
fn a_row_names_its_user_unit_namespace_class_and_labels() {
    let mut rig = rig!();
    let shop = rig.lab.host("shop.service").unwrap();
    let link = rig.lab.link(&shop, &rig.server.far.node.clone()).unwrap();
    rig.lab.route(Some("cubic")).unwrap();
    rig.nginx();
    let agent = rig.agent(&["--label", "zone=east"]);
    let script = format!(
        "import os, socket; os.setuid(65534); s = socket.socket(); \
         s.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 34 << 2); s.connect(('{}', 80)); \
         s.send(b'GET / HTTP/1.0\\r\\n\\r\\n'); s.makefile().read()",
        rig.address()
    );
    programs::output(shop.command("python3").args(["-c", &script])).unwrap();
    let [servers, clients] = rig.finish(agent);

    let row = &clients[0];
    let namespace = shop.enter(|| Ok(fs::metadata("/proc/thread-self/ns/net")?.ino()));
    assert_eq!(row.int("netns") as u64, namespace.unwrap());
    assert_eq!([row.int("dscp"), servers[0].int("dscp")], [34, 0]);
    assert_eq!(
        ["user", "unit", "congestion_control", "zone", "local_addr"].map(|name| row.text(name)),
        [
            "nobody",
            "shop.service",
            "cubic",
            "east",
            &link.near.v4.to_string()
        ]
    );
    assert!(shop.cgroup().path().ends_with(&row.text("cgroup")[1..]));
}

#[test]
fn equal_addresses_in_two_namespaces_are_kept_apart() {
    let rig = rig!();
    let agent = rig.agent(&[]);
    let mut fetches = Vec::new();
    for (node, bytes) in [(rig.server(), 300_000), (rig.client(), 500_000)] {
        let nginx = Nginx::start(&rig.lab, node, "", "limit_rate 1m;").unwrap();
        nginx.add_file("file", bytes).unwrap();
        let mut curl = node.command("curl");
        curl.args([
            "-sf",
            "-o",
            "/dev/null",
            "--local-port",
            "20000",
            "http://127.0.0.1/file",
        ]);
        fetches.push(curl);
    }
    let fetches: Vec<_> = fetches
        .iter_mut()
        .map(|curl| curl.spawn().unwrap())
        .collect();
    for mut fetch in fetches {
        assert!(fetch.wait().unwrap().success());
    }
    agent.stop().unwrap();

    let joined = rig.export(&[&rig.path("records")], &["--join"]);
    assert_eq!(column(&joined, "role"), ["both"; 2]);
    assert_ne!(joined[0].int("netns"), joined[1].int("netns"));
    let mut bodies: Vec<_> = sizes(&joined)
        .iter()
        .map(|(_, bytes)| bytes / 1_000)
        .collect();
    bodies.sort();
    assert_eq!(bodies, [300, 500]);
}

#[test]
fn connections_past_the_limit_are_counted_and_the_rest_are_whole() {
    let rig = rig!();
    serve_files(&rig);
    // One connection has two ends, and the table has room for the client's alone.
    let agent = rig.agent(&["--max-connections", "1"]);
    let expected = fetch_all(&rig, &rig.address(), &[]);
    let log = agent.stop().unwrap();
    assert!(log.contains("lost 1 connections to a full table"), "{log}");
    assert_eq!(sizes(&rig.export(&[&rig.path("records")], &[])), expected);
}

#[test]
fn an_agent_in_a_cgroup_namespace_of_its_own_names_every_container() {
    let rig = rig!();
    rig.nginx();
    let mut unshare = rig.lab.tool("unshare");
    unshare.arg("--cgroup").arg(agent_program());
    let agent = Agent::start_as(unshare, rig.client().cgroup(), &rig.path("records"), &[]).unwrap();
    let ids: BTreeSet<String> = (1..=30_u128)
        .map(|number| format!("{number:012x}"))
        .collect();
    let start = |id: &String| {
        let mut curl = rig.client().command("curl");
        let container = rig
            .client()
            .cgroup()
            .child(&format!("cri-containerd-{id:0<64}.scope"));
        container.unwrap().adopt(&mut curl);
        curl.arg("-s")
            .arg(format!("http://{}/absent?[1-20]", rig.address()));
        curl.stdout(Stdio::null()).spawn().unwrap()
    };
    for mut curl in ids.iter().map(start).collect::<Vec<_>>() {
        assert!(curl.wait().unwrap().success());
    }
    let [_, clients] = rig.finish(agent);
    assert_eq!(clients.len(), 30 * 20);
    assert_eq!(
        BTreeSet::from_iter(column(&clients, "container").into_iter().map(str::to_owned)),
        ids
    );
}

#[test]
fn doctor_warns_where_only_a_containers_own_cgroup_is_mounted() {
    let rig = rig!();
    let mut unshare = rig.lab.tool("unshare");
    let contained = r#"umount -a -l -t cgroup2 && mount -t cgroup2 none "$1" && exec "$0" doctor"#;
    unshare.args(["--cgroup", "--mount", "sh", "-c", contained]);
    fs::create_dir(rig.path("own")).unwrap();
    let said = programs::output(unshare.arg(agent_program()).arg(rig.path("own"))).unwrap();
    assert!(
        said.contains("WARN  scope") && said.contains("mount the host's"),
        "{said}"
    );
}
