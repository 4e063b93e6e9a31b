//! Counts words. It is the whole `tidemark` command line, with its topology built in.

use tidemark::streams::{Format, Job, Topic};

fn main() -> tidemark::Result<std::process::ExitCode> {
    let job = Job::new("word-count", "dead-letters");
    job.stream(Topic::new("lines", Format::string()))
        .flat_map(|line| line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
        .group_by(|word| word.clone())
        .count("counts")
        .to(Topic::new("counts", Format::json()));
    Ok(tidemark::main(job.into_registry()?))
}
