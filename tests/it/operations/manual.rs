//! The commands of docs/operations.md.

use std::path::Path;
use std::process::Command;

use crate::offline::assert_says;
use crate::support::{Instance, Kafka, Redis, guide, output, scratch, wait_for_some};

#[test]
fn the_manuals_commands_do_what_it_shows() {
    let (dir, redis, mut jobs) = (scratch(), Redis::start(&[]), Vec::new());
    let programs = Path::new(env!("CARGO_BIN_EXE_tidemark")).parent().unwrap();
    let shell = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {line}")]).current_dir(&dir).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("TIDEMARK_LISTEN", "127.0.0.1:0");
        shell.env("TIDEMARK_BROKERS", Kafka::shared().brokers()).env("TIDEMARK_REDIS", redis.url());
        shell
    };
    let commands = guide("docs/operations.md", dir.path(), |line, shown| {
        if let Some(line) = line.strip_suffix(" &") {
            jobs.push(Instance::spawn(line, shell(line)));
            return jobs.last().unwrap().wait_ready();
        }
        if let Some(job) = line.strip_prefix("kill %") {
            return assert!(jobs[job.parse::<usize>().unwrap() - 1].terminate().success());
        }
        // What only looks may be asked too soon.
        let looks = line.starts_with("tidemark status") || line.starts_with("tidemark table");
        let printed = wait_for_some(line, || {
            Some(output(shell(line), "")).filter(|it| !looks || shown.iter().all(|line| it.stdout.contains(line)))
        });
        assert_eq!(
            printed.code,
            i32::from(line.contains("edited.yaml") && !line.starts_with("sed")),
            "{line}: {printed:#?}"
        );
        assert_says(&printed.stdout, shown);
    });
    assert!(commands >= 20);
}
