//! `narrows-agent top`, in tmux and in a pipe.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use narrows_testbed::programs;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::rig::{Background, Rig, agent_program, eventually, wait_for};

/// A shell in a tmux server of the lab's own.
struct Terminal<'a>(&'a Rig);

impl<'a> Terminal<'a> {
    fn open(rig: &'a Rig) -> Self {
        let terminal = Self(rig);
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "140",
            "-y",
            "20",
            "PS1='shell> ' sh",
        ]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = self.0.lab.tool("tmux");
        tmux.current_dir(self.0.lab.scratch())
            .env_remove("NO_COLOR");
        programs::output(
            tmux.args(["-u", "-f", "/dev/null", "-S", "tmux.socket"])
                .args(arguments),
        )
        .unwrap()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Starts `top` between two looks at the terminal's settings, and gives its pid.
    fn start_top(&self, environment: &str) -> Pid {
        let (program, cgroup) = (agent_program(), self.0.lab.cgroup().path());
        let top = format!("echo $$ > pid; {environment} exec {program:?} top --cgroup {cgroup:?}");
        fs::write(self.0.path("top.sh"), top).unwrap();
        self.press(&[
            "clear; stty -g > before; sh top.sh; status=$?; stty -g > after; echo ended $status",
            "Enter",
        ]);
        self.shows("nginx", |screen| {
            screen.contains("nginx") && screen.contains("python3")
        });
        Pid::from_raw(
            fs::read_to_string(self.0.path("pid"))
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
        )
    }

    fn shows(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        eventually(what, || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| holds(screen))
        })
    }

    fn is_restored(&self) {
        self.shows("the shell", |screen| {
            screen.contains("ended 0") && !screen.contains("PROCESS")
        });
        let modes = self.tmux(&[
            "display-message",
            "-p",
            "#{alternate_on} #{cursor_flag} #{wrap_flag}",
        ]);
        assert_eq!(modes.trim(), "0 1 1");
        let [before, after] = ["before", "after"].map(|name| fs::read(self.0.path(name)).unwrap());
        assert_eq!(before, after);
    }
}

fn first_process(screen: &str) -> &str {
    screen
        .lines()
        .nth(2)
        .and_then(|line| line.split(' ').next())
        .unwrap_or_default()
}

fn piped_top(rig: &Rig) -> Command {
    let mut top = rig.lab.tool(agent_program());
    top.args(["top", "--sample", "1", "--cgroup"])
        .arg(rig.lab.cgroup().path());
    top
}

#[test]
fn it_sorts_filters_survives_resizing_and_restores_the_terminal() {
    let rig = rig!();
    rig.nginx();
    let _load = rig.steady(50, 200);
    let terminal = Terminal::open(&rig);
    terminal.start_top("");
    assert!(
        terminal
            .tmux(&["capture-pane", "-p", "-e"])
            .contains("\x1b[38;5;")
    );

    terminal.press(&["Left", "Left"]);
    terminal.shows("A to Z", |screen| {
        screen.contains("PROCESS▲") && first_process(screen) == "nginx"
    });
    terminal.press(&["r"]);
    terminal.shows("Z to A", |screen| {
        screen.contains("PROCESS▼") && first_process(screen) == "python3"
    });
    terminal.press(&["/", "NGINq", "BSpace", "Enter"]);
    terminal.shows("one line", |screen| {
        screen.contains("nginx") && !screen.contains("python3")
    });
    terminal.press(&["Escape"]);
    terminal.shows("both lines", |screen| screen.contains("python3"));

    symlink("/usr/bin/curl", rig.path("\x1b[2J\x1b[41mx")).unwrap();
    let url = format!("http://{}/absent", rig.address());
    programs::output(
        rig.client()
            .command(rig.path("\x1b[2J\x1b[41mx"))
            .args(["-s", &url]),
    )
    .unwrap();
    terminal.shows("an escape as text", |screen| {
        screen.contains(r"\u{1b}[2J\u{1b}[41mx")
    });

    for (width, height) in [("60", "12"), ("3", "2"), ("200", "50")] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        terminal.shows(&format!("{width} columns"), |screen| match width {
            "60" => screen.contains("CAUSE") && !screen.contains("THROUGHPUT"),
            "3" => screen.starts_with("nar\n"),
            _ => {
                screen.contains("THROUGHPUT") && screen.lines().nth(49).unwrap().contains("q quit")
            }
        });
    }
    terminal.press(&["g"]);
    terminal.shows("no peers", |screen| {
        screen.contains("PROCESS") && !screen.contains("PEER")
    });
    terminal.press(&["q"]);
    terminal.is_restored();

    let top = terminal.start_top("NO_COLOR=1");
    let screen = terminal.tmux(&["capture-pane", "-p", "-e"]);
    assert!(
        !screen.contains("\x1b[38;5;") && screen.contains("a application"),
        "{screen}"
    );
    kill(top, Signal::SIGTERM).unwrap();
    terminal.is_restored();

    let top = terminal.start_top("");
    terminal.tmux(&["kill-server"]);
    wait_for("top to end with its terminal", || {
        fs::read_link(format!("/proc/{top}/exe")).is_err()
    });
}

#[test]
fn in_a_pipe_it_prints_lines_that_name_a_planted_cause_and_stops_with_its_reader() {
    let rig = rig!();
    rig.nginx();
    let shaper = format!(
        "tc qdisc replace dev {} root tbf rate 8mbit burst 4000 latency 200ms",
        rig.server.near.interface
    );
    rig.server().run(&shaper).unwrap();
    let mut load = rig
        .client()
        .command(programs::sibling("narrows-testbed").unwrap());
    load.args(["load", &format!("{}:80", rig.address()), "--seconds", "60"]);
    let _load = Background::start(load.args(["--smallest", "50000", "--largest", "50000"]));

    let options = [
        "--json",
        "--count",
        "2",
        "--interval",
        "2s",
        "--filter",
        "nginx",
    ];
    let printed = programs::output(piped_top(&rig).args(options)).unwrap();
    let line: Value = serde_json::from_str(printed.lines().nth(1).unwrap()).unwrap();
    assert_eq!(line["constraint"], "rate-limiter", "{line}");
    assert_eq!(line["peer"], rig.client.near.v4.to_string());
    // 50 kB at 8 Mbit/s.
    for (name, planted) in [
        ("rpcs_per_sec", 20.0),
        ("p50_us", 5e4),
        ("throughput_bps", 8e6),
    ] {
        assert!(
            (line[name].as_f64().unwrap() / planted - 1.0).abs() < 0.25,
            "{name}: {line}"
        );
    }

    let mut top = piped_top(&rig)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(top.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let line = lines.find(|line| line.contains("nginx")).unwrap();
    assert!(
        line.contains("rrrrrrrr")
            && line.contains("rate-limiter")
            && line.ends_with("shaper")
            && !line.contains('\x1b'),
        "{line}"
    );
    drop(lines);
    assert!(top.wait().unwrap().success());
}
