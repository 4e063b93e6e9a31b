//! Redis as one node, under Sentinel or as a Cluster, and the faults that are done to it.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;

use super::{APP, PARTITIONS, pause};
use crate::options::RedisForm;
use crate::plan::Kind;
use crate::support::{Proxy, Redis, RedisCluster, Sentinels, scratch, wait_for};

#[expect(clippy::large_enum_variant, reason = "a run has one")]
enum Servers {
    Node(Redis),
    Sentinel(Sentinels),
    Cluster(RedisCluster),
}

pub struct Stores {
    servers: Servers,
    /// A master as it stood before each fault, oldest first.
    pub snapshots: Vec<PathBuf>,
    dir: TempDir,
}

impl Stores {
    /// A single node is reached through `links`. Sentinel and a Cluster name their nodes themselves.
    pub fn start(form: RedisForm, links: &[Proxy]) -> Self {
        let servers = match form {
            RedisForm::Node => {
                let redis = Redis::start(&[]);
                links.iter().for_each(|link| link.forward_to(redis.port));
                Servers::Node(redis)
            }
            RedisForm::Sentinel => {
                let all = Sentinels::start();
                all.sentinel.command::<()>(&["SENTINEL", "SET", Sentinels::NAME, "down-after-milliseconds", "2000"]);
                Servers::Sentinel(all)
            }
            RedisForm::Cluster => Servers::Cluster(RedisCluster::start()),
        };
        Self { servers, snapshots: Vec::new(), dir: scratch() }
    }

    /// The URL, unless it is that of a link.
    pub fn url(&self) -> Option<String> {
        match &self.servers {
            Servers::Node(_) => None,
            Servers::Sentinel(all) => {
                Some(format!("redis+sentinel://127.0.0.1:{}/{}", all.sentinel.port, Sentinels::NAME))
            }
            Servers::Cluster(cluster) => Some(cluster.url()),
        }
    }

    /// The master that has a key.
    pub fn master(&self, key: &str) -> &Redis {
        match &self.servers {
            Servers::Node(redis) => redis,
            Servers::Sentinel(all) => all.master(),
            Servers::Cluster(cluster) => &cluster.nodes[cluster.owner(key)],
        }
    }

    /// Does the fault to the master of one shard, and returns when every node is back.
    pub fn harm(&mut self, kind: Kind, processors: &[&str], links: &[Proxy], rng: &mut Rng, tell: impl Fn(&str)) {
        // A generator of its own, so that the choice of shard leaves a seed's other choices as they are.
        let mut choice = rng.clone();
        let key = format!("{APP}:{{{}:{}}}:meta", choice.choice(processors).unwrap(), choice.i32(0..PARTITIONS));
        // What is about to be destroyed is evidence: a stale write in it would otherwise go unseen.
        let snapshot = self.dir.path().join(self.snapshots.len().to_string());
        let master = self.master(&key);
        master.command::<()>(&["SAVE"]);
        fs::rename(master.dir.path().join("dump.rdb"), &snapshot).unwrap();
        self.snapshots.push(snapshot);
        pause(rng, 100, 600);
        tell(&format!("{kind:?} at {key}"));

        let master = self.master(&key);
        match kind {
            Kind::FlushRedis => master.flush(),
            Kind::FillRedis => {
                master.make_full();
                pause(rng, 1_000, 5_000);
                master.give_room();
            }
            Kind::FreezeRedis => {
                master.command::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
                pause(rng, 0, 300);
                master.process.freeze();
                // Sometimes for so long that its replica is promoted.
                pause(rng, 100, 5_000);
                master.process.thaw();
            }
            _ => match &mut self.servers {
                Servers::Node(redis) if kind == Kind::FailOverRedis => replace(redis, links, rng),
                Servers::Node(redis) => restart(redis, kind, &self.snapshots, 1_500, rng),
                Servers::Sentinel(all) if kind == Kind::FailOverRedis => all.fail_over(),
                Servers::Sentinel(all) => {
                    let master = usize::from(all.master().port == all.nodes[1].port);
                    restart(&mut all.nodes[master], kind, &self.snapshots, 5_000, rng);
                }
                Servers::Cluster(cluster) => harm_cluster(cluster, kind, &key, rng),
            },
        }
        self.wait_settled();
    }

    fn wait_settled(&self) {
        match &self.servers {
            Servers::Node(_) => {}
            Servers::Cluster(cluster) => cluster.wait_settled(),
            Servers::Sentinel(all) => wait_for("one master, which Sentinel names and has no doubt of", || {
                let said = all.sentinel.command::<Vec<String>>(&["SENTINEL", "MASTER", Sentinels::NAME]);
                let follows = |node: &Redis| node.info("master_link_status").as_deref() == Some("up");
                said.windows(2).any(|pair| pair == ["flags", "master"])
                    && all.master().info("role").as_deref() == Some("master")
                    && all.nodes.iter().any(follows)
            }),
        }
    }
}

/// Kills a node and starts it again: empty, or from one of the last snapshots.
fn restart(redis: &mut Redis, kind: Kind, snapshots: &[PathBuf], longest_ms: u64, rng: &mut Rng) {
    redis.kill();
    if kind == Kind::RollBackRedis {
        let snapshot = &snapshots[rng.usize(snapshots.len().saturating_sub(3)..snapshots.len())];
        fs::copy(snapshot, redis.dir.path().join("dump.rdb")).unwrap();
    }
    pause(rng, 0, longest_ms);
    redis.restart();
}

/// Promotes a replica that lacks the last writes, as a managed Redis does behind one address.
fn replace(redis: &mut Redis, links: &[Proxy], rng: &mut Rng) {
    let replica = Redis::start(&[]);
    replica.command::<()>(&["REPLICAOF", "127.0.0.1", &redis.port.to_string()]);
    replica.process.wait_until("it has caught up", || replica.info("master_link_status").filter(|link| link == "up"));
    replica.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    pause(rng, 0, 500);
    links.iter().for_each(|link| link.forward_to(replica.port));
    redis.command::<()>(&["REPLICAOF", "127.0.0.1", &replica.port.to_string()]);
    pause(rng, 500, 1500);
    *redis = replica;
}

fn harm_cluster(cluster: &mut RedisCluster, kind: Kind, key: &str, rng: &mut Rng) {
    let master = cluster.owner(key);
    match kind {
        Kind::FailOverRedis => _ = cluster.fail_over(master),
        Kind::Reshard => {
            let moving = cluster.begin_move(key);
            for _ in 0..2 {
                pause(rng, 0, 500);
                cluster.move_keys(&moving, |_| rng.bool());
                pause(rng, 200, 2_000);
            }
            cluster.finish_move(&moving);
        }
        _ => {
            // The replica misses the master's last writes.
            let replica = &cluster.nodes[cluster.replica_of(master)].process;
            replica.freeze();
            cluster.nodes[master].command::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
            pause(rng, 0, 800);
            cluster.nodes[master].kill();
            replica.thaw();
            cluster.kill_master(master);
            pause(rng, 0, 1_500);
            cluster.restart(master);
        }
    }
}
