//! Sampled rows, against the load generator's own count.

use narrows_testbed::{agent::Agent, programs};

use crate::rig::total;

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
            assert!(!agent.stop().unwrap().contains("lost"));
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
