//! SIGKILL, and the files that it or a bad disk leaves behind.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, thread,
    time::Duration,
};

use narrows_telemetry::{
    digest,
    file::{Block, Reader},
};
use narrows_testbed::agent::Agent;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;

use crate::rig::{Rig, files, narrows, now_us, wait_for};

/// Agents are killed this many at a time, under as many host names, in one folder.
const LANES: u64 = 10;
const KILLS_PER_LANE: u64 = 10;

const MAY_LOSE_US: i64 = 2_000_000;

struct Life {
    name: String,
    ready_us: i64,
    killed_us: i64,
    programs: BTreeSet<u32>,
}

/// The BPF programs that a process holds, by the kernel's account.
fn programs_of(agent: &Agent) -> BTreeSet<u32> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", agent.pid())).unwrap();
    let infos = descriptors
        .flatten()
        .flat_map(|entry| fs::read_to_string(entry.path()));
    let id = |info: String| {
        info.lines()
            .find_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok())
    };
    infos.filter_map(id).collect()
}

fn live_and_die(rig: &Rig, lane: u64) -> Vec<Life> {
    let mut rng = Xoshiro256Plus::seed_from_u64(lane);
    let host = format!("lane{lane}");
    let start = |name: &str| {
        let label = format!("life={name}");
        let mut options = vec!["--sample", "1", "--digest", "--trace", "--host", &host];
        options.extend([
            "--label",
            &label,
            "--rotate-every",
            "1s",
            "--ring-kib",
            "1024",
        ]);
        Agent::start(
            &rig.lab,
            rig.server().cgroup(),
            &rig.path("records"),
            &options,
        )
        .unwrap()
    };
    let life = |round: u64| {
        let name = format!("{lane}.{round}");
        let agent = start(&name);
        let (ready_us, programs) = (now_us(), programs_of(&agent));
        thread::sleep(Duration::from_millis(rng.gen_range(0..4_000)));
        let killed_us = now_us();
        agent.kill().unwrap();
        Life {
            name,
            ready_us,
            killed_us,
            programs,
        }
    };
    let lives = (0..KILLS_PER_LANE).map(life).collect();
    start(&format!("{lane}.last")).stop().unwrap();
    lives
}

#[test]
#[ignore = "takes two minutes: run by `cargo xtask test --all`"]
fn a_hundred_kills_each_lose_under_two_seconds_and_leave_nothing_attached() {
    let rig = rig!();
    rig.nginx();
    let load = rig.steady(30, 600);
    let lives: Vec<Life> = thread::scope(|scope| {
        let rig = &rig;
        let lanes: Vec<_> = (0..LANES)
            .map(|lane| scope.spawn(move || live_and_die(rig, lane)))
            .collect();
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().unwrap())
            .collect()
    });
    drop(load);

    // The sizes of the requests that each life recorded.
    let mut recorded = BTreeMap::<String, Vec<i64>>::new();
    for path in files(&rig.path("records"), "rpcs") {
        for block in Reader::new(&fs::read(&path).unwrap()).unwrap() {
            assert!(
                !matches!(block, Block::Damaged { .. }),
                "{}",
                path.display()
            );
            let Block::Rows(rows) = block else { continue };
            let [life, sizes] = ["life", "request_bytes"].map(|name| rows.column(name).unwrap());
            let own = recorded
                .entry(life.text(0).unwrap().to_owned())
                .or_default();
            own.extend((0..rows.rows()).filter_map(|row| sizes.int(row)));
        }
    }
    let (answered, mut worst_us) = (rig.answered(), 0);
    for life in &lives {
        let sizes = recorded.get(&life.name).map_or(&[][..], Vec::as_slice);
        let in_life = |pair: &[i64]| pair[0] > life.ready_us && pair[1] < life.killed_us;
        // Request N was sent after the answer to the one before.
        let requests = answered
            .windows(2)
            .zip(1_001..)
            .filter(|(pair, _)| in_life(pair));
        let mut missing = requests.filter(|(_, size)| !sizes.contains(size));
        let lost_us = missing
            .next()
            .map_or(0, |(pair, _)| life.killed_us - pair[1]);
        assert!(
            lost_us <= MAY_LOSE_US,
            "{} lost its last {lost_us} µs",
            life.name
        );
        worst_us = worst_us.max(lost_us);
    }
    println!(
        "{} kills; the worst lost its last {worst_us} µs",
        lives.len()
    );
    assert!(
        lives
            .iter()
            .filter(|life| life.killed_us - life.ready_us > MAY_LOSE_US)
            .count()
            > 30
    );

    // Each life's successor digested the rows that it had not.
    let mut digested = BTreeMap::<String, usize>::new();
    for path in files(&rig.path("records"), "digests") {
        let bytes = fs::read(path).unwrap();
        let reader = digest::Reader::new(&bytes).unwrap();
        let life = reader.layout().category("life").unwrap();
        for digest in reader.flatten().flatten() {
            *digested
                .entry(digest.categories[life].clone().unwrap())
                .or_default() += digest.rows as usize;
        }
    }
    let stored = recorded
        .into_iter()
        .map(|(life, sizes)| (life, sizes.len()));
    assert_eq!(digested, stored.collect());

    assert!(lives.iter().all(|life| life.programs.len() >= 5));
    wait_for("the kernel to free the programs", || {
        let mut loaded = aya::programs::loaded_programs().flatten();
        loaded.all(|program| {
            lives
                .iter()
                .all(|life| !life.programs.contains(&program.id()))
        })
    });
}

#[test]
fn damage_costs_only_its_block_and_a_newer_file_is_named_and_left_alone() {
    let rig = rig!();
    rig.nginx();
    let agent = rig.agent(&[]);
    rig.steady(50, 3).0.wait().unwrap();
    agent.stop().unwrap();
    let path = files(&rig.path("records"), "rpcs").remove(0);
    let whole = fs::read(&path).unwrap();
    let block_rows = |block: Block| match block {
        Block::Rows(rows) => rows.rows(),
        _ => 0,
    };
    let blocks: Vec<usize> = Reader::new(&whole).unwrap().map(block_rows).collect();
    let (all, largest) = (blocks.iter().sum::<usize>(), *blocks.iter().max().unwrap());
    assert_eq!(all, 2 * 150);

    let export = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let out = rig.path("rows.jsonl");
        fs::remove_file(&out).ok();
        let output = narrows()
            .arg("export")
            .arg(&path)
            .arg("-o")
            .arg(&out)
            .output()
            .unwrap();
        let rows = fs::read_to_string(out).unwrap_or_default().lines().count();
        (rows, String::from_utf8(output.stderr).unwrap())
    };
    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x08;
        bytes
    };
    for (bytes, warning, may_lose) in [
        (
            whole[..whole.len() - 9].to_vec(),
            "skipped its last",
            largest,
        ),
        (flipped(whole.len() / 2), "damaged bytes at offset", largest),
        (flipped(40), "damaged bytes at offset 12", 0),
    ] {
        let (rows, said) = export(&bytes);
        assert!(rows >= all - may_lose, "{rows} of {all}: {said}");
        assert!(
            said.contains(warning) && said.contains(path.to_str().unwrap()),
            "{said}"
        );
    }

    let (rows, said) = export(&flipped(8));
    assert!(
        rows == 0 && said.contains("version 9") && said.contains("upgrade"),
        "{said}"
    );
    let agent = rig.agent(&["--digest"]);
    rig.curl(&rig.address(), "absent");
    agent.stop().unwrap();
    assert_eq!(fs::read(&path).unwrap(), flipped(8));
    assert_eq!(files(&rig.path("records"), "rpcs").len(), 2);
}
