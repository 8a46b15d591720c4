//! Tunnels and containers' links, with a shaper where deployments put one.

use crate::rig::{Rig, column, total};

const SHAPER: &str = "root tbf rate 20mbit burst 4000 limit 300000";

fn over_vxlan(mut rig: Rig) -> Rig {
    for (own, other, end) in [(&rig.server, &rig.client, 1), (&rig.client, &rig.server, 2)] {
        let commands = format!(
            "ip link add overlay type vxlan id 42 dstport 4789 remote {}; \
             ip addr add 198.19.0.{end}/24 dev overlay; ip link set overlay up",
            other.near.v4
        );
        rig.configure(&own.near.node, &commands);
    }
    rig.overlay = Some("198.19.0.1");
    rig
}

#[test]
fn a_shaper_under_vxlan_is_a_rate_limiter_and_old_connections_keep_their_rtts() {
    for is_older in [false, true] {
        let rig = over_vxlan(rig!());
        rig.configure(
            rig.server(),
            &format!("tc qdisc add dev {} {SHAPER}", rig.server.near.interface),
        );
        let rows = rig.record_bulk(is_older);
        assert_eq!(column(&rows, "constraint"), ["rate-limiter"; 4]);
        // The wait in the shaper is tens of milliseconds, and no part of a round trip.
        assert!(
            rows.iter().all(|row| row.int("rtt_p50_us") < 3_000),
            "{}",
            rows[0].0
        );
    }
}

/// The Kubernetes bandwidth plugin limits what a pod sends in this way.
#[test]
fn a_limit_on_the_hosts_side_of_a_veth_is_a_rate_limiter() {
    let rig = rig!();
    let veth = &rig.server.far.interface;
    let commands = format!(
        "ip link add limit type ifb; ip link set limit up; tc qdisc add dev limit {SHAPER}; tc qdisc add dev {veth} ingress; \
         tc filter add dev {veth} parent ffff: protocol all u32 match u32 0 0 action mirred egress redirect dev limit"
    );
    rig.configure(&rig.server.far.node, &commands);
    let rows = rig.record_bulk(false);
    assert_eq!(column(&rows, "constraint"), ["rate-limiter"; 4]);
    // 600 kB take 240 ms at that rate.
    assert!(total(&rows, "budget_rate_limiter_us") > 200_000);
}
