//! The script's fence, on a real Redis.

mod cluster;
mod indexes;
mod lookup;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Address, Redis, Secrets};
use crate::record::Time;
use crate::runtime::{Advance, Applied, Epoch, Fault, Fence, Lineage, Meta, Shard, Store, WhenFull};
use crate::state::{Change, ReadRequest, Slot};

struct Server {
    process: Child,
    _dir: tempfile::TempDir,
    port: String,
    bus: String,
    admin: redis::Client,
    redis: Redis,
    shard: Shard,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    for _ in 0..4_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    panic!("Redis did not get there");
}

impl Server {
    async fn start() -> Self {
        let server = Self::spawn("redis");
        eventually(async || server.redis.meta(&server.shard).await.is_ok()).await;
        server
    }

    /// A cluster of one node.
    async fn cluster() -> Self {
        let server = Self::spawn("redis+cluster");
        eventually(async || server.try_command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).is_ok()).await;
        eventually(async || server.redis.meta(&server.shard).await.is_ok()).await;
        server
    }

    fn spawn(scheme: &str) -> Self {
        let (port, bus, dir) = (free_port(), free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir(&dir);
        if scheme == "redis+cluster" {
            command.args(["--cluster-enabled", "yes", "--cluster-port", &bus]);
        }
        let process = command.stdout(Stdio::null()).spawn().expect("redis-server, which `make test` installs");
        let address = Address::parse(&format!("{scheme}://127.0.0.1:{port}"), Secrets::default()).unwrap();
        let admin = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
        let (redis, shard) = (Redis::new(address, "app").mending(), Shard { processor: "p".into(), partition: 0 });
        Self { process, _dir: dir, port, bus, admin, redis, shard }
    }

    async fn claim(&self, seen: Option<i64>, epoch: i64) -> Result<Fence, Fault> {
        Ok(self.redis.claim(&self.shard, seen.map(Epoch), Epoch(epoch), &Lineage::default()).await?.fence)
    }

    /// Writes changes in as few parts as fit.
    async fn apply(&self, mut fence: Fence, changes: &[Change], position: i64) -> Result<Fence, Fault> {
        let (changes, to) = (Vec::from_iter(changes), Advance { position, fresh: Time::default(), dirty: false });
        let mut rest = &changes[..];
        loop {
            let part = rest.split_off(..self.redis.fitting(rest)).unwrap();
            assert_eq!(self.redis.apply(&self.shard, fence, part, to, WhenFull::Refuse).await?, Applied::Done);
            fence = Fence { position, writes: fence.writes + 1, ..fence };
            if rest.is_empty() {
                return Ok(fence);
            }
        }
    }

    async fn position(&self) -> i64 {
        self.redis.meta(&self.shard).await.unwrap().unwrap().fence.position
    }

    async fn read(&self, key: &str) -> (Meta, Vec<String>) {
        let (meta, mut found) =
            self.redis.read(&self.shard, &[(key, &ReadRequest { all: true, ..ReadRequest::default() })]).await.unwrap();
        let values =
            found.remove(0).fields.into_iter().map(|(_, value)| String::from_utf8(value.unwrap().into()).unwrap());
        (meta.unwrap(), values.collect())
    }

    fn try_command<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.admin.get_connection()?)
    }

    fn command(&self, words: &[&str]) {
        self.try_command::<()>(words).unwrap();
    }
}

fn field(key: &str, name: &str, value: Option<&str>) -> Change {
    Change { slot: Slot::Field, key: key.into(), name: name.into(), value: value.map(|value| value.as_bytes().into()) }
}

#[tokio::test]
async fn a_stale_epoch_writes_nothing_even_at_the_right_position() {
    let server = Server::start().await;
    // Doubles cannot tell these two apart.
    let (old, new) = (1 << 53, (1 << 53) + 1);
    let stale = server.claim(None, old).await.unwrap();
    let fresh = server.claim(Some(old), new).await.unwrap();
    assert_eq!((stale.position, stale.writes), (fresh.position, fresh.writes));

    assert!(matches!(server.apply(stale, &[field("k", "f", Some("stale"))], 5).await, Err(Fault::State(_))));
    assert!(matches!(server.redis.wipe(&server.shard, stale, 0).await, Err(Fault::State(_))));
    assert!(matches!(server.claim(Some(old), new + 1).await, Err(Fault::State(_))));
    server.apply(fresh, &[field("k", "f", Some("fresh"))], 5).await.unwrap();
    assert_eq!(server.read("k").await.1, ["fresh"]);
}

#[tokio::test]
async fn a_repeated_or_early_write_changes_nothing() {
    let server = Server::start().await;
    let first = server.claim(None, 1).await.unwrap();
    let second = server.apply(first, &[field("k", "f", Some("one"))], 5).await.unwrap();
    let third = server.apply(second, &[field("k", "f", Some("two"))], 5).await.unwrap();
    for fence in [first, second, Fence { position: 6, ..third }] {
        assert!(matches!(server.apply(fence, &[field("k", "f", Some("again"))], 9).await, Err(Fault::State(_))));
    }
    let (meta, values) = server.read("k").await;
    assert_eq!((meta.fence, meta.dirty, values), (third, false, vec!["two".to_owned()]));
}

#[tokio::test]
async fn a_script_that_fails_midway_leaves_the_shard_dirty_at_its_old_position() {
    let server = Server::start().await;
    let fence = server.apply(server.claim(None, 1).await.unwrap(), &[], 5).await.unwrap();
    server.command(&["SET", "app:{p:0}:k:z", "not a hash"]);
    assert!(
        server.apply(fence, &[field("a", "f", Some("written")), field("z", "f", Some("refused"))], 9).await.is_err()
    );
    let (meta, values) = server.read("a").await;
    assert_eq!((meta.fence.position, meta.dirty, values.len()), (5, true, 1));
}

#[tokio::test]
async fn many_changes_keep_their_order_and_any_key_stays_in_its_shard() {
    let server = Server::start().await;
    let fence = server.claim(None, 1).await.unwrap();
    server.command(&["SCRIPT", "FLUSH"]);
    let key = "}:meta\r\n*{x}";
    let mut changes: Vec<_> = (0..10_000).map(|n| field(key, &n.to_string(), Some("v"))).collect();
    changes.extend([field(key, "0", None), field(key, "1", None), field(key, "1", Some("v"))]);
    changes.push(Change { slot: Slot::Timer, ..field(key, "7:due", Some("1234")) });
    server.apply(fence, &changes, 5).await.unwrap();
    assert_eq!(server.read(key).await.1.len(), 9_999);
    let timer = server.redis.timers(&server.shard, 5).await.unwrap().1.remove(0);
    assert_eq!((&*timer.key, &*timer.name, timer.at.millis()), (key, "7:due", 1234));

    server.command(&["SET", "app:{p:1}:k:other", "stays"]);
    server.redis.remove(&server.shard).await.unwrap();
    assert_eq!(server.try_command::<Vec<String>>(&["KEYS", "*"]).unwrap(), ["app:{p:1}:k:other"]);
}

#[tokio::test]
async fn a_discarded_shard_keeps_its_epoch_and_refuses_its_owner() {
    let server = Server::start().await;
    let claimed = server.claim(None, 7).await.unwrap();
    assert!(matches!(server.redis.discard(&server.shard, Epoch(6)).await, Err(Fault::State(_))));
    // Its position was nowhere before, too.
    server.redis.discard(&server.shard, Epoch(7)).await.unwrap();
    assert!(matches!(server.apply(claimed, &[], 5).await, Err(Fault::State(_))));
    assert!(matches!(server.claim(None, 3).await, Err(Fault::State(_))));
    assert_eq!(server.claim(Some(7), 8).await.unwrap().position, Fence::NOWHERE);
}
