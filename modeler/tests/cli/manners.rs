//! What every command does alike.

use std::process::Stdio;

use super::*;

#[test]
fn every_command_has_examples_and_is_completed() {
    let folder = Folder::new();
    let help = folder.run("--help");
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|&name| name != "help").collect();
    assert!(names.contains(&"explain"), "{help}");
    let scripts = ["bash", "zsh", "fish"].map(|shell| folder.run(&format!("completions {shell}")));
    for name in names {
        assert!(
            folder
                .run(&format!("{name} --help"))
                .contains(&format!("  narrows {name} ")),
            "{name}"
        );
        assert!(scripts.iter().all(|script| script.contains(name)), "{name}");
    }
}

#[test]
fn results_print_as_json_and_a_closed_pipe_is_no_error() {
    let folder = Folder::new();
    let commands = [
        ("model RECORDING -o m", "blobs"),
        ("label RECORDING -m m -o l", "blobs"),
        ("compare RECORDING RECORDING", "regression"),
        ("fleet m", "tree"),
        ("explain RECORDING", "waterfall"),
        ("aggregate RECORDING -o d.digests", "digests"),
    ];
    for (line, key) in commands {
        let result: Value = serde_json::from_str(&folder.run(&format!("{line} --json"))).unwrap();
        assert!(!result[key].is_null(), "{line}");
    }
    let others = [
        "completions bash",
        "sql label --dialect spark -m m",
        "--help",
    ];
    for line in commands.map(|(line, _)| line).into_iter().chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(line);
        let status = command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status();
        assert_eq!(status.unwrap().code(), Some(0), "{line}");
    }
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    const ON_A_TERMINAL: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    for (no_color, has_colour) in [("", true), ("1", false)] {
        let output = Command::new("python3")
            .args([
                "-c",
                ON_A_TERMINAL,
                env!("CARGO_BIN_EXE_narrows"),
                "explain",
                RECORDING,
            ])
            .envs([("NO_COLOR", no_color), ("TERM", "xterm-256color")])
            .stdin(Stdio::null())
            .output();
        let Some(output) = output.ok().or_else(|| skip("python3 is not installed")) else {
            return;
        };
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(
            said.contains("It took") && said.contains('\x1b') == has_colour,
            "{said}"
        );
    }
}
