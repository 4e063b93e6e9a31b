//! The signed workload through `tidemark replay`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use crate::bench::{Bench, generate};
use crate::contender::{Contender, add_source, binary, topology};
use crate::meter::{cpu, peak_mb};
use crate::support::scratch;

pub fn run(bench: &Bench) {
    let (workload, dir, mut topology) = (bench.signed(), scratch(), topology("replay"));
    add_source(&mut topology, "responses", "require");
    fs::write(dir.path().join("topology.yaml"), format!("{topology:#}")).unwrap();
    let mut input = BufWriter::new(File::create(dir.path().join("input.jsonl")).unwrap());
    generate(workload, |events| {
        events.iter().for_each(|event| writeln!(input, "{}", event.line("responses")).unwrap())
    });
    input.flush().unwrap();

    bench.alternate(&[Contender::tidemark("tidemark", "")], 0, |contender| {
        let mut command = binary(bench);
        command.current_dir(&dir).args(["replay", "-t", "topology.yaml", "--format", "json", "input.jsonl"]);
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut ledger, mut peak, nearly_all) = (0, 0.0, workload.records().saturating_sub(1000).max(1));
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            ledger += usize::from(line.unwrap().contains("\"replay-ledger\""));
            // While more than a pipe's worth of output is still to come, the process is sure to be there.
            if ledger == nearly_all {
                peak = peak_mb(child.id());
            }
        }
        // Until it is reaped, an ended process still has its CPU clock.
        let (wall, spent) = (start.elapsed().as_secs_f64(), cpu(child.id()));
        assert!(child.wait().unwrap().success(), "replay failed");
        assert_eq!(ledger, workload.records(), "each input makes one ledger event");
        bench.record(contender.name, "events_per_second", ledger as f64 / wall);
        bench.record(contender.name, "events_per_cpu_second", ledger as f64 / spent);
        bench.record(contender.name, "process_peak_mb", peak);
    });
}
