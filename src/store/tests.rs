//! The script's fence, on a real Redis.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Address, Redis, Secrets};
use crate::event::Time;
use crate::runtime::{Advance, Epoch, Fault, Fence, Lineage, Meta, Shard, Store};
use crate::state::{Change, Slot, Want};

struct Server {
    process: Child,
    redis: Redis,
    shard: Shard,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Server {
    async fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir(std::env::temp_dir());
        let process = command.stdout(Stdio::null()).spawn().expect("redis-server, which `make test` installs");
        let redis = Redis::new(Address::parse(&format!("127.0.0.1:{port}"), Secrets::default()).unwrap(), "app");
        let server = Self { process, redis, shard: Shard { processor: "p".into(), partition: 0 } };
        for _ in 0..1_000 {
            if server.redis.read(&server.shard, &[]).await.is_ok() {
                return server;
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        panic!("Redis did not start");
    }

    async fn claim(&self, seen: Option<i64>, epoch: i64) -> Result<Fence, Fault> {
        Ok(self.redis.claim(&self.shard, seen.map(Epoch), Epoch(epoch), &Lineage::default()).await?.fence)
    }

    async fn apply(&self, fence: Fence, changes: &[Change], position: i64) -> Result<Fence, Fault> {
        self.redis
            .apply(&self.shard, fence, changes, Advance { position, fresh: Time::default(), dirty: false })
            .await?;
        Ok(Fence { position, writes: fence.writes + 1, ..fence })
    }

    async fn read(&self, key: &str) -> (Meta, Vec<String>) {
        let (meta, mut found) =
            self.redis.read(&self.shard, &[(key, &Want { all: true, ..Want::default() })]).await.unwrap();
        let values =
            found.remove(0).fields.into_iter().map(|(_, value)| String::from_utf8(value.unwrap().into()).unwrap());
        (meta.unwrap(), values.collect())
    }

    async fn command(&self, words: &[&str]) {
        let command = redis::cmd(words[0]).arg(&words[1..]).clone();
        self.redis.connection.run(async |link| command.exec_async(link).await).await.unwrap();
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
    server.command(&["SET", "app:{p:0}:k:z", "not a hash"]).await;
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
    server.command(&["SCRIPT", "FLUSH"]).await;
    let key = "}:meta\r\n*{x}";
    let mut changes: Vec<_> = (0..10_000).map(|n| field(key, &n.to_string(), Some("v"))).collect();
    changes.extend([field(key, "0", None), field(key, "1", None), field(key, "1", Some("v"))]);
    changes.push(Change { slot: Slot::Timer, ..field(key, "7:due", Some("1234")) });
    server.apply(fence, &changes, 5).await.unwrap();
    assert_eq!(server.read(key).await.1.len(), 9_999);
    let timer = server.redis.timers(&server.shard, 5).await.unwrap().1.remove(0);
    assert_eq!((&*timer.key, &*timer.name, timer.at.millis()), (key, "7:due", 1234));

    server.command(&["SET", "app:{p:1}:k:other", "stays"]).await;
    server.redis.remove(&server.shard).await.unwrap();
    let keys = server
        .redis
        .connection
        .run(async |link| redis::cmd("KEYS").arg("*").query_async::<Vec<String>>(link).await)
        .await;
    assert_eq!(keys.unwrap(), ["app:{p:1}:k:other"]);
}
