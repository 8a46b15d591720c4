//! Sampled rows, against the load generator's own count.

use narrows_testbed::{agent::Agent, programs};

use crate::rig::{Background, total};

#[test]
fn weights_restore_the_total_and_ends_sampled_at_different_rates_still_join() {
    for connections in ["4", "1000"] {
        let rig = rig!();
        rig.nginx();
        let agents = [(rig.server(), "5"), (rig.client(), "20")].map(|(node, one_in)| {
            Agent::start(
                &rig.lab,
                node.cgroup(),
                &rig.path(node.name()),
                &["--sample", one_in, "--ring-kib", "65536"],
            )
            .unwrap()
        });
        // Enough for 5% to be over three standard deviations of the server's estimate.
        let mut answered = 0;
        while answered < 25_000 {
            let mut load = rig
                .client()
                .command(programs::sibling("narrows-testbed").unwrap());
            load.args([
                "load",
                &format!("{}:80", rig.address()),
                "--seconds",
                "1",
                "--largest",
                "2000",
                "--connections",
                connections,
            ]);
            answered += programs::output(&mut load)
                .unwrap()
                .trim()
                .parse::<i64>()
                .unwrap();
        }
        for agent in agents {
            let log = agent.stop().unwrap();
            assert!(!log.contains("lost"), "{log}");
        }

        let clients = rig.export(&[&rig.path("client")], &[]);
        let joined = rig.export(&[&rig.path("server"), &rig.path("client")], &["--join"]);
        let estimate: i64 = joined.iter().map(|row| row.int("weight")).sum();
        assert!(
            (estimate - answered).abs() * 20 <= answered,
            "{estimate} for {answered} on {connections} connections"
        );
        assert_eq!(
            joined
                .iter()
                .filter(|row| row.text("role") == "both")
                .count(),
            clients.len()
        );
        assert!(total(&clients, "request_bytes") > 0);
    }
}

#[test]
fn auto_records_a_quiet_host_whole_and_samples_a_busy_one() {
    let rig = rig!();
    rig.nginx();
    let options = ["--cpu-budget", "6"];
    let agent = Agent::start(
        &rig.lab,
        rig.server().cgroup(),
        &rig.path("records"),
        &options,
    );
    let ask = |options: &str| {
        let mut load = rig
            .client()
            .command(programs::sibling("narrows-testbed").unwrap());
        load.args(["load", &format!("{}:80", rig.address())])
            .args(options.split(' '));
        programs::output(&mut load)
            .unwrap()
            .trim()
            .parse::<i64>()
            .unwrap()
    };
    let quiet = ask("--seconds 1 --smallest 5000 --largest 6000 --think-ms 20");
    let busy = ask("--seconds 4 --largest 2000 --connections 16");
    agent.unwrap().stop().unwrap();

    let rows = rig.export(&[&rig.path("records")], &[]).into_iter();
    let (of_quiet, of_busy): (Vec<_>, Vec<_>) = rows.partition(|row| row.bytes().1 >= 5_000);
    assert_eq!(of_quiet.len() as i64, quiet);
    assert!(
        of_busy.iter().any(|row| row.int("weight") > 1),
        "{} of {busy}",
        of_busy.len()
    );
    let counted: i64 = of_busy.iter().map(|row| row.int("weight")).sum();
    assert_eq!(counted, busy);
}

#[test]
fn a_long_download_does_not_thin_out_the_small_rpcs_beside_it() {
    let rig = rig!();
    rig.nginx().add_file("endless", 1 << 40).unwrap();
    let agent = Agent::start(&rig.lab, rig.server().cgroup(), &rig.path("records"), &[]).unwrap();
    let mut curl = rig.client().command("curl");
    curl.args("-s -o /dev/null --max-time 10 --limit-rate 300M".split(' '));
    let _download = Background::start(curl.arg(format!("http://{}/endless", rig.address())));
    rig.steady(100, 8).0.wait().unwrap();
    let [servers, _] = rig.finish(agent);
    let small = servers
        .iter()
        .filter(|row| row.int("request_bytes") >= 1_000);
    assert_eq!(
        Vec::from_iter(small.map(|row| row.int("weight"))),
        vec![1; rig.answered().len()]
    );
    assert!(total(&servers, "response_bytes") > 500_000_000);
}
