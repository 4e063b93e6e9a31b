//! Builds benches/peer, chooses its JVM and its Ed25519, and talks to it.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::{env, fs, thread};

use crate::options::Options;
use crate::support::{PATIENCE, data, repository, tool};

pub struct Java {
    program: PathBuf,
    pub version: u32,
    /// Checks a CPU-second by library, fastest first.
    pub ed25519: Vec<(String, f64)>,
    heap: Option<String>,
}

fn built(name: &str) -> PathBuf {
    repository().join("benches/peer/target").join(name)
}

fn version(java: &Path) -> Option<u32> {
    let release = fs::read_to_string(fs::canonicalize(java).ok()?.parent()?.parent()?.join("release")).ok()?;
    release.split("JAVA_VERSION=\"").nth(1)?.split(['.', '"', '-']).next()?.parse().ok()
}

fn newest() -> PathBuf {
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|home| home.path());
    let homes = installed.chain(env::var_os("JAVA_HOME").map(PathBuf::from));
    let all = homes.map(|home| home.join("bin/java")).chain([tool("java").get_program().into()]);
    all.max_by_key(|java| version(java)).unwrap()
}

impl Java {
    pub fn prepare(options: &Options) -> Self {
        let mut maven = tool("mvn");
        let build = maven.args(["-B", "-q"]).current_dir(repository().join("benches/peer")).output().unwrap();
        assert!(build.status.success(), "the peer does not build:\n{}", String::from_utf8_lossy(&build.stdout));
        let program = options.java.as_ref().map_or_else(newest, |java| fs::canonicalize(java).expect("--java exists"));
        let version = version(&program).unwrap_or(17);
        let mut java = Self { program, version, ed25519: Vec::new(), heap: options.peer_jvm.clone() };

        let jvm = java.spawn("");
        for line in jvm.ask("race 0.8") {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["rate", library, rate] => java.ed25519.push((library.into(), rate.parse().unwrap())),
                _ => eprintln!("  {line}"),
            }
        }
        java.ed25519.sort_by(|left, right| right.1.total_cmp(&left.1));
        jvm.ask(&format!("vectors {} {}", java.ed25519[0].0, data("vectors").display()));
        eprintln!("  the peer runs on Java {version}, with the first of {:?}", java.ed25519);
        java
    }

    /// `heap` has the flags that suit the workload.
    pub fn spawn(&self, heap: &str) -> Jvm {
        let libraries = fs::read_to_string(built("classpath")).unwrap();
        let mut command = Command::new(&self.program);
        command.current_dir(built("")).arg("-XX:+IgnoreUnrecognizedVMOptions");
        command.args(self.heap.as_deref().unwrap_or(heap).split_whitespace());
        command.args(["-XX:-UsePerfData", "-Xlog:disable", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
        // A compiler thread that ended would take with it the record of its CPU time, which the peer is not charged.
        command.arg("-XX:-UseDynamicNumberOfCompilerThreads");
        if self.version >= 25 {
            command.args(["-XX:+UseCompactObjectHeaders", "--enable-native-access=ALL-UNNAMED"]);
            command.arg("--sun-misc-unsafe-memory-access=allow");
        }
        command.arg("-cp").arg(format!("{}:{libraries}", built("peer.jar").display())).arg("peer.Main");
        // Otherwise glibc keeps much of what RocksDB frees, in an arena for each thread.
        command.env("MALLOC_ARENA_MAX", "2");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (answers, heard), (works, working)) =
            (child.stdout.take().unwrap(), mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                let _ = if line == "working" { &works } else { &answers }.send(line);
            }
        });
        Jvm { child, heard: heard.into(), working: working.into() }
    }
}

/// A running peer. It ends when its stdin closes, so it cannot outlive this program.
pub struct Jvm {
    child: Child,
    heard: Mutex<mpsc::Receiver<String>>,
    working: Mutex<mpsc::Receiver<String>>,
}

impl Jvm {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a command, and returns the lines of its answer.
    pub fn ask(&self, command: &str) -> Vec<String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").expect("the peer is alive");
        let heard = self.heard.lock().unwrap();
        let next =
            || heard.recv_timeout(PATIENCE).unwrap_or_else(|why| panic!("the peer failed at {command:?}: {why}"));
        std::iter::repeat_with(next).take_while(|line| line != "done").collect()
    }

    pub fn wait_for_first_record(&self) {
        self.working.lock().unwrap().recv_timeout(PATIENCE).expect("the peer reads its input");
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        // Waiting closes its stdin, and at that orderly end it may write an archive of its classes.
        if thread::panicking() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
