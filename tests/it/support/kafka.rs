//! A real Apache Kafka broker.

mod cluster;

use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

pub use self::cluster::{KafkaCluster, KafkaClusterOptions};
use super::{Client, Process, free_port, output, repository, scratch, tool, tools};

/// What an `App` can run on: a `Kafka` or a `KafkaCluster`.
pub trait Brokers {
    /// The address for the product, and the test's own client.
    fn ways_in(&self) -> (String, Client);

    fn pids(&self) -> Vec<u32>;
}

impl Brokers for Kafka {
    fn ways_in(&self) -> (String, Client) {
        (self.brokers(), self.client())
    }

    fn pids(&self) -> Vec<u32> {
        vec![self.process.pid()]
    }
}

#[derive(Default)]
pub struct KafkaOptions {
    /// `name=value`, each overriding tests/services/kafka/server.properties.
    pub properties: Vec<String>,
    /// The port that clients are told to use, such as a `Proxy`'s. `Kafka::client` goes around it.
    pub advertised_port: Option<u16>,
    /// Opens a SASL_SSL listener named SECURE here, which `properties` must set up.
    pub secure_port: Option<u16>,
    /// Replaces the JVM's flags, which favour a quick start over top speed.
    pub jvm: Option<String>,
}

pub struct Kafka {
    /// The port of the listener that `advertised_port` stands for.
    pub port: u16,
    pub process: Process,
    direct_port: u16,
    controller_port: u16,
    options: KafkaOptions,
    /// Its log segments are under data/.
    pub dir: TempDir,
}

impl Kafka {
    /// The broker of every test that does not harm it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(KafkaOptions::default()));
        &SHARED
    }

    pub fn start(options: KafkaOptions) -> Self {
        Self::start_in(scratch(), options)
    }

    /// As `start`, with a class from tests/services/kafka for `properties` to name.
    pub fn start_with_plugin(class: &str, options: KafkaOptions) -> Self {
        let (dir, mut javac) = (scratch(), tool("javac"));
        // Kafka's jars name others that are not installed, which is no fault of the source.
        javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(tools().join("kafka/libs/*"));
        javac.arg("-d").arg(dir.path().join("classes"));
        javac.arg(repository().join(format!("tests/services/kafka/{class}.java")));
        output(javac, "").ok();
        Self::start_in(dir, options)
    }

    fn start_in(dir: TempDir, options: KafkaOptions) -> Self {
        let ports = [free_port(), free_port(), free_port()];
        let [port, direct_port, controller_port] = ports;
        let kafka = Self { process: launch(&dir, ports, &options), port, direct_port, controller_port, options, dir };
        kafka.wait_ready();
        kafka
    }

    /// The address for the product.
    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.options.advertised_port.unwrap_or(self.port))
    }

    /// The test's own way in, through a listener that no proxy cuts.
    pub fn client(&self) -> Client {
        Client { brokers: format!("127.0.0.1:{}", self.direct_port) }
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills the broker if it runs, and starts it on the same data and ports.
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(&self.dir, [self.port, self.direct_port, self.controller_port], &self.options);
        self.wait_ready();
    }

    fn wait_ready(&self) {
        self.process.wait_until("it listens", || TcpStream::connect(("127.0.0.1", self.direct_port)).ok());
        self.process.wait_until("it answers", || self.client().answers().then_some(()));
    }
}

fn launch(dir: &TempDir, ports: [u16; 3], options: &KafkaOptions) -> Process {
    Process::spawn("kafka", broker_command(dir, ports, options))
}

fn broker_command(dir: &TempDir, ports: [u16; 3], options: &KafkaOptions) -> Command {
    let [port, direct, controller] = ports;
    let secure = options.secure_port.map(|port| format!(",SECURE://127.0.0.1:{port}")).unwrap_or_default();
    let listeners = |port| format!("CLIENT://127.0.0.1:{port},INTERNAL://127.0.0.1:{direct}{secure}");
    let mut command = Command::new(repository().join("tests/services/kafka.sh"));
    command.arg(dir.path()).args(ports.map(|port| port.to_string()));
    command.arg(format!("listeners={},CONTROLLER://127.0.0.1:{controller}", listeners(port)));
    command.arg(format!("advertised.listeners={}", listeners(options.advertised_port.unwrap_or(port))));
    command.args(&options.properties).envs(options.jvm.as_ref().map(|flags| ("KAFKA_JVM", flags)));
    command
}
