//! The job on Redis and on Valkey, as one node, under Sentinel and as a Cluster: always with TLS and an ACL user.

use std::fs;

use super::job::run_job;
use super::pki::pem;
use crate::support::{App, Instance, Redis, Sentinels, free_port, repository, wait_for};

pub const PASSWORD: &str = "r3dis p@ss:word/#";

/// A server whose TLS port demands a client certificate. The test itself uses the plain port.
pub struct Node {
    pub redis: Redis,
    pub tls_port: u16,
}

impl Node {
    /// The user has the rules that docs/security.md gives after `marker`, so the manual cannot drift.
    fn start(program: &'static str, app: &App, marker: &str, extra: &[&str]) -> Self {
        let tls_port = free_port();
        let (port, cert, key, ca) = (tls_port.to_string(), pem("server.crt"), pem("server.key"), pem("ca.crt"));
        let tls = ["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca];
        let redis = Redis::start_as(program, &[&tls[..], &["--tls-replication", "yes"], extra].concat());

        let manual = fs::read_to_string(repository().join("docs/security.md")).unwrap();
        let line = manual.split_once(marker).unwrap().1.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
        let word = |word: &str| word.replace("PASSWORD", PASSWORD).replace("agents", &app.name);
        let words: Vec<_> = line.split(' ').map(word).collect();
        redis.command::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>());
        Self { redis, tls_port }
    }

    pub fn data(program: &'static str, app: &App, extra: &[&str]) -> Self {
        Self::start(program, app, "On each data node", extra)
    }
}

fn options(password_file: &str) -> Vec<String> {
    let files = [("ca", "ca.crt"), ("cert", "client.crt"), ("key", "client.key")];
    let files = files.into_iter().map(|(option, name)| format!("--redis-{option}-file={}", pem(name)));
    files.chain([format!("--redis-password-file={password_file}")]).collect()
}

fn start(app: &App, password: &str) -> Instance {
    fs::write(app.dir.path().join("password"), format!("{password}\n")).unwrap();
    let mut command = app.run_command(&[]);
    command.args(options("password"));
    Instance::spawn("tidemark run", command)
}

/// Runs the job, and reads its group back from Redis with a command.
fn run_and_look_up(app: &App, instance: &Instance, group: &str) {
    run_job(app, instance, group);
    look_up(app, group);
}

fn look_up(app: &App, group: &str) {
    let options = options("password");
    let args: Vec<_> =
        ["group", group, "--format=json"].into_iter().chain(options.iter().map(String::as_str)).collect();
    wait_for("the group in Redis", || app.cli(&args).stdout.contains("deadline"));
}

/// The node holds state, was used by the ACL user, and refused that user nothing.
fn assert_served(node: &Redis) {
    assert!(node.command::<u64>(&["DBSIZE"]) > 0);
    assert!(node.command::<String>(&["CLIENT", "LIST"]).contains("user=tidemark"));
    assert_eq!(node.command::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

fn one_node(program: &'static str) {
    let mut app = App::new("require");
    let node = Node::data(program, &app, &[]);
    app.redis_url = format!("rediss://tidemark@127.0.0.1:{}", node.tls_port);
    let instance = start(&app, PASSWORD);
    run_and_look_up(&app, &instance, "g");
    assert_served(&node.redis);

    assert!(instance.terminate().success());
    node.redis.command::<()>(&["ACL", "SETUSER", "tidemark", "resetkeys", &format!("%R~{}:*", app.name)]);
    look_up(&app, "g");
}

fn sentinel(program: &'static str) {
    let mut app = App::new("require");
    let [master, replica] = [(); 2].map(|()| Node::data(program, &app, &[]));
    let mut sentinel = Node::start(program, &app, "On each Sentinel", &["--sentinel"]);
    sentinel.redis.demand_login();
    app.redis_url = format!("rediss+sentinel://tidemark@127.0.0.1:{}/{}", sentinel.tls_port, Sentinels::NAME);
    let sentinels = Sentinels::join([master.redis, replica.redis], sentinel.redis, master.tls_port);
    let instance = start(&app, PASSWORD);
    run_and_look_up(&app, &instance, "before");

    // The old master takes writes for a while, then loses them and answers READONLY.
    sentinels.fail_over();
    run_job(&app, &instance, "during");
    sentinels.wait_settled();
    run_and_look_up(&app, &instance, "after");
    look_up(&app, "before");
    look_up(&app, "during");
    assert_served(sentinels.master());
    assert_eq!(app.read("ledger").iter().filter(|event| event.json()["status"] == "completed").count(), 3);
}

fn cluster(program: &'static str) {
    let mut app = App::new("require");
    // Enough tasks that each node is all but sure to hold one.
    app.edit(|topology| topology["partitions"] = 12.into());
    let buses = [(); 3].map(|()| free_port().to_string());
    let clustered = |bus| ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", bus];
    let nodes = buses.each_ref().map(|bus| Node::data(program, &app, &clustered(bus)));
    for (node, [first, last]) in nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
        node.redis.command::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
        node.redis.command::<()>(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].tls_port.to_string(), &buses[0]]);
    }
    let is_whole = |node: &Node| node.redis.command::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
    wait_for("the cluster to form", || nodes.iter().all(is_whole));

    // One seed: the others must be discovered.
    app.redis_url = format!("rediss+cluster://tidemark@127.0.0.1:{}", nodes[0].tls_port);
    let instance = start(&app, PASSWORD);
    run_and_look_up(&app, &instance, "g");
    nodes.iter().for_each(|node| assert_served(&node.redis));
}

#[test]
fn the_job_runs_on_one_redis() {
    one_node("redis-server");
}

#[test]
fn the_job_runs_on_one_valkey() {
    one_node("valkey-server");
}

#[test]
fn the_job_runs_through_a_redis_failover() {
    sentinel("redis-server");
}

#[test]
fn the_job_runs_through_a_valkey_failover() {
    sentinel("valkey-server");
}

#[test]
fn the_job_runs_on_a_redis_cluster() {
    cluster("redis-server");
}

#[test]
fn the_job_runs_on_a_valkey_cluster() {
    cluster("valkey-server");
}

#[test]
fn a_wrong_redis_password_is_named_and_not_shown() {
    let mut app = App::new("require");
    let node = Node::data("redis-server", &app, &[]);
    app.redis_url = format!("rediss://tidemark@127.0.0.1:{}", node.tls_port);
    let instance = start(&app, "wr0ng-passw0rd");
    let names_it = |line: &str| line.contains("Redis") && line.to_lowercase().contains("password");
    instance.wait_until("the cause in the log", || instance.log().lines().any(names_it).then_some(()));
    assert!(!instance.log().contains("wr0ng-passw0rd"));
}
