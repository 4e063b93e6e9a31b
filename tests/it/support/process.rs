//! Child processes, ports and directories that do not outlive the test program, even if it is killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::wait_for_some;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Where tests/services/install.sh puts what is not a system package.
pub fn tools() -> PathBuf {
    let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || var("XDG_CACHE_HOME").unwrap_or_else(|| var("HOME").expect("HOME is set").join(".cache"));
    var("TIDEMARK_TOOLS").unwrap_or_else(|| cache().join("tidemark"))
}

/// A command for an installed program.
#[track_caller]
pub fn tool(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = [tools().join("bin")].into_iter().chain(env::split_paths(&path));
    match places.find(|place| place.join(name).is_file()) {
        Some(place) => Command::new(place.join(name)),
        None => panic!("{name} is not installed; `make test` installs it, through tests/services/install.sh"),
    }
}

/// A new empty directory.
pub fn scratch() -> TempDir {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("tidemark-test-").unwrap().keep();
        let janitor = janitor(r#"read -r _; sleep 2; rm -rf "$0""#, &root);
        (root, janitor)
    });
    TempDir::with_prefix_in("d", &ROOT.0).unwrap()
}

/// A loopback port that stays ours while its server is down. It lies below the range of outgoing connections, and a
/// UDP socket on the same number keeps other test programs from choosing it.
pub fn free_port() -> u16 {
    static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let reserve = |port: u16| {
        let reservation = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        TcpListener::bind(("127.0.0.1", port)).ok()?;
        RESERVED.lock().unwrap().push(reservation);
        Some(port)
    };
    (0..1000).find_map(|_| reserve(fastrand::u16(20_000..32_000))).expect("a free port")
}

/// Starts a child in the process group of a shell, which kills that group once our end of its stdin closes.
fn spawn_tied(mut command: Command) -> Child {
    // A group that has a frozen member is sent SIGHUP when we end.
    static LEADER: LazyLock<Child> = LazyLock::new(|| janitor("trap '' HUP; read -r _; kill -KILL 0", Path::new("sh")));
    let child = command.process_group(LEADER.id().cast_signed()).spawn();
    child.unwrap_or_else(|error| panic!("cannot start {}: {error}", command.get_program().display()))
}

/// A shell that leads a process group of its own. Statics are never dropped, so it cleans up after this program.
fn janitor(script: &str, argument: &Path) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(argument).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// A running child. Dropping it kills it, and shows the end of its log if the test is failing.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    dir: TempDir,
}

impl Process {
    /// Starts `command`, with its stdout and stderr in one log.
    pub fn spawn(name: &str, mut command: Command) -> Self {
        let dir = scratch();
        let log = File::create(dir.path().join("log")).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { name: name.into(), child: Mutex::new(spawn_tied(command)), dir }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    pub fn log(&self) -> String {
        read_lossy(&self.dir.path().join("log"))
    }

    /// Waits for a line of the log that holds `text`, and returns the line.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_until(&format!("{text:?} in the log"), || {
            let log = self.log();
            log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text)).map(str::to_owned)
        })
    }

    /// Like `wait_for_some`, but fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let outcome = wait_for_some(&format!("{what} ({})", self.name), || {
            let ended = self.exited();
            probe().map(Ok).or(ended.map(Err))
        });
        outcome.unwrap_or_else(|status| panic!("{} ended ({status}) before {what}", self.name))
    }

    pub fn exited(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for_some(&format!("{} to end", self.name), || self.exited())
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            // The child is not reaped yet, so the pid is still its own.
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        }
    }

    /// Sends SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "---- the log of {} ends ----\n{}",
                self.name,
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON ({error}): {self:#?}"))
    }
}

/// Runs `command` to its end, within `PATIENCE`.
#[track_caller]
pub fn output(mut command: Command, stdin: impl AsRef<[u8]>) -> Output {
    let dir = scratch();
    let (stdout, stderr) = (dir.path().join("stdout"), dir.path().join("log"));
    let mut input = tempfile::tempfile_in(&dir).unwrap();
    input.write_all(stdin.as_ref()).and_then(|()| input.rewind()).unwrap();
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let name = words.join(OsStr::new(" ")).display().to_string();
    command.stdin(input).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    let process = Process { name, child: Mutex::new(spawn_tied(command)), dir };
    let code = process.wait().code().unwrap_or(-1);
    Output { code, stdout: read_lossy(&stdout), stderr: process.log() }
}
