//! What the agent does before it needs any privilege.

#![allow(clippy::unwrap_used)]

use std::{
    fs, io,
    process::{Command, Output},
};

const SHIPPED_CONFIG: &str = include_str!("../../deploy/agent.toml");

fn agent(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_narrows-agent"));
    command.args(arguments);
    command
}

fn printed(arguments: &[&str]) -> String {
    String::from_utf8(agent(arguments).output().unwrap().stdout).unwrap()
}

/// `--rings 3` is the first thing refused once the settings are read, so nothing is loaded.
fn with_config(text: &str) -> String {
    let file = tempfile::Builder::new()
        .suffix("-agent.toml")
        .tempfile()
        .unwrap();
    fs::write(&file, text).unwrap();
    let mut run = agent(&["run", "--rings", "3", "--config"]);
    let Output { status, stderr, .. } = run.arg(file.path()).output().unwrap();
    assert_eq!(status.code(), Some(1));
    String::from_utf8(stderr).unwrap()
}

#[test]
fn every_command_has_examples_and_completions() {
    let scripts = ["bash", "zsh", "fish"].map(|shell| printed(&["completions", shell]));
    for command in ["run", "top", "doctor", "completions"] {
        let help = printed(&[command, "--help"]);
        let (_, examples) = help.split_once("Examples:").unwrap();
        assert!(examples.contains(&format!("narrows-agent {command}")));
        assert!(scripts.iter().all(|script| script.contains(command)));
    }
    let complete = r#"; COMP_WORDS=(narrows-agent run --max-di); COMP_CWORD=2
        $(complete -p narrows-agent | grep -o '_narrows[^ ]*') narrows-agent --max-di run; echo "${COMPREPLY[@]}""#;
    let script = scripts[0].trim_end().to_owned() + complete;
    let offered = Command::new("bash")
        .args(["-c", &script])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        String::from_utf8(offered).unwrap(),
        "--max-disk --max-digest-age\n"
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in [&["completions", "bash"][..], &["run", "--help"]] {
        let (_, writer) = io::pipe().unwrap();
        let output = agent(arguments).stdout(writer).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}

#[test]
fn doctors_json_agrees_with_its_exit_status() {
    let output = agent(&["doctor", "--json", "--cgroup", "no/such/cgroup"])
        .output()
        .unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut checks = report["checks"].as_array().unwrap().iter();
    assert!(checks.any(|check| check["name"] == "cgroup2" && check["result"] == "fail"));
    assert!(report["ok"] == false && !output.status.success());
}

#[test]
fn the_shipped_settings_are_valid_and_show_the_true_defaults() {
    let is_setting = |line: &&str| line.starts_with(|letter: char| letter.is_ascii_lowercase());
    let uncommented = SHIPPED_CONFIG
        .lines()
        .map(|line| line.strip_prefix('#').unwrap_or(line));
    let settings: Vec<&str> = uncommented.filter(is_setting).collect();
    for text in [SHIPPED_CONFIG, &settings.join("\r\n")] {
        assert_eq!(with_config(text), "error: --rings must be 1, 2, 4 or 8\n");
    }
    let help = printed(&["run", "--help"])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let is_limit = |line: &&&str| {
        ["max-", "rotate-", "cpu-", "series-"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    for (key, value) in settings
        .iter()
        .filter(is_limit)
        .filter_map(|line| line.split_once(" = "))
    {
        let (_, rest) = help.split_once(&format!("--{key} <")).unwrap();
        let default = rest.split_once("[default: ").unwrap().1.split(']').next();
        assert_eq!(default, Some(value.trim_matches('"')), "{key}");
    }
}

#[test]
fn a_bad_setting_is_named_with_its_file_and_cause() {
    for (text, words) in [
        ("max_disk = 5", "there is no setting `max_disk`"),
        (
            "max-disk = 5",
            "`max-disk`: expected a size of at least 1.0 MiB",
        ),
        ("max-age = 7", "`max-age`: expected a length of time"),
        ("digest = 'yes'", "`digest`: expected true or false"),
        ("port = [80, '9-1']", "`port`: expected a port"),
        ("out = ['a', 'b']", "`out`: expected text or a number"),
        ("[label]\nhost = 'x'", "`host` is a column of Narrows's own"),
        ("\nout = ", "line 2"),
    ] {
        let said = with_config(text);
        assert!(
            said.contains("-agent.toml") && said.contains(words),
            "{said}"
        );
    }
}

#[test]
fn a_wrong_opentelemetry_setting_is_named_and_no_secret_is_repeated() {
    for (url, name, value, words) in [
        (
            "localhost:4318",
            "OTEL_SERVICE_NAME",
            "",
            "--otlp must be a URL",
        ),
        (
            "http://me:hunter2@localhost",
            "OTEL_SERVICE_NAME",
            "",
            "holds a login",
        ),
        (
            "",
            "OTEL_EXPORTER_OTLP_PROTOCOL",
            "grpc",
            "only http/protobuf and http/json",
        ),
        (
            "",
            "OTEL_EXPORTER_OTLP_HEADERS",
            "hunter2",
            "OTEL_EXPORTER_OTLP_HEADERS must be a list",
        ),
        (
            "",
            "OTEL_BSP_SCHEDULE_DELAY",
            "5s",
            "OTEL_BSP_SCHEDULE_DELAY must be a whole number",
        ),
        (
            "",
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            "/dev/null",
            "cannot use /dev/null",
        ),
    ] {
        // `--rings 3` would be refused next, so nothing is ever loaded or sent.
        let mut run = agent(&["run", "--out=unused", "--rings=3", &format!("--otlp={url}")]);
        let said = String::from_utf8(run.env(name, value).output().unwrap().stderr).unwrap();
        assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn the_manual_gives_only_options_that_there_are() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
    let text: String = pages
        .flatten()
        .flat_map(|page| fs::read_to_string(page.path()))
        .collect();
    let lines = Vec::from_iter(
        text.lines()
            .filter_map(|line| line.strip_prefix("    sudo narrows-agent ")),
    );
    assert!(lines.len() > 5);
    for line in lines {
        let words = Vec::from_iter(line.split(' ').chain(["--help"]));
        assert!(agent(&words).output().unwrap().status.success(), "{line}");
    }
}
