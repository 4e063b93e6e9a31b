//! On a cluster, a key that has moved or is lost does not read like one that never was.

use futures_util::future::join_all;

use super::{Server, eventually, field};
use crate::record::Time;
use crate::runtime::{Advance, Epoch, Fault, Fence, Lineage, Shard, Store, WhenFull};
use crate::state::{Change, ReadRequest, Slot};

fn timer(key: &str, at: Option<&str>) -> Change {
    Change { slot: Slot::Timer, ..field(key, "due", at) }
}

impl Server {
    /// Claims the shard under a new epoch, wipes it, and writes a key and a timer.
    async fn fill(&self) -> Fence {
        let seen = self.redis.meta(&self.shard).await.unwrap().map(|meta| meta.fence.epoch.0);
        let fence = self.claim(seen, seen.unwrap_or(0) + 1).await.unwrap();
        assert_eq!(self.redis.wipe(&self.shard, fence, 0).await.unwrap().cursor, 0);
        let changes = [field("a", "f", Some("1")), field("a", "g", Some("2")), timer("a", Some("9"))];
        self.apply(Fence { position: Fence::NOWHERE, writes: 1, ..fence }, &changes, 5).await.unwrap()
    }

    async fn touch(&self, key: &str) -> Result<(), Fault> {
        self.redis
            .read(&self.shard, &[(key, &ReadRequest { fields: ["f".into()].into(), ..ReadRequest::default() })])
            .await?;
        self.redis.timers(&self.shard, 1).await.map(drop)
    }
}

#[tokio::test]
async fn nothing_reads_or_writes_a_shard_whichever_of_its_keys_have_moved() {
    let mut server = Server::cluster().await;
    let mut fences = Vec::new();
    for partition in 0..32 {
        server.shard.partition = partition;
        fences.push(server.fill().await);
    }
    let other = Server::spawn("redis+cluster");
    let id = |server: &Server| server.try_command::<String>(&["CLUSTER", "MYID"]).unwrap_or_default();
    eventually(async || !id(&other).is_empty()).await;
    let (from, to) = (id(&server), id(&other));
    server.command(&["CLUSTER", "MEET", "127.0.0.1", &other.port, &other.bus]);
    let is_ok = || other.try_command::<String>(&["CLUSTER", "INFO"]).unwrap().contains("cluster_state:ok");
    eventually(async || is_ok() && server.try_command::<String>(&["CLUSTER", "NODES"]).unwrap().contains(&to)).await;

    let (server, other, from, to) = (&server, &other, &from, &to);
    let split = async |(partition, fence): (i32, Fence)| {
        let (redis, shard) = (&server.redis, &Shard { partition, ..server.shard.clone() });
        let keys = ["meta", "sizes", "keys", "timers", "k:a"].map(|suffix| redis.prefix(shard).key(suffix));
        let slot = server.try_command::<u16>(&["CLUSTER", "KEYSLOT", &keys[0]]).unwrap().to_string();
        let migrate = |key: &String| server.command(&["MIGRATE", "127.0.0.1", &other.port, key, "0", "60000"]);
        other.command(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", from]);
        server.command(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", to]);
        (0..5).filter(|bit| partition >> bit & 1 == 1).for_each(|bit| migrate(&keys[bit]));

        let (all, lineage) = (ReadRequest { all: true, ..ReadRequest::default() }, Lineage::default());
        let (old, new) = (field("a", "h", Some("3")), field("new", "f", Some("3")));
        let (wants, old, new) = ([("a", &all)], [&old], [&new]);
        let to_six = Advance { position: 6, fresh: Time::default(), dirty: false };
        let tried = tokio::join!(
            async { redis.read(shard, &[]).await.map(drop) },
            async { redis.read(shard, &wants).await.map(drop) },
            async { redis.timers(shard, 1).await.map(drop) },
            async { redis.visit(shard, &mut drop).await },
            async { redis.claim(shard, Some(fence.epoch), Epoch(9), &lineage).await.map(drop) },
            async { redis.claim(shard, None, Epoch(9), &lineage).await.map(drop) },
            async { redis.apply(shard, fence, &old, to_six, WhenFull::Refuse).await.map(drop) },
            async { redis.apply(shard, fence, &new, to_six, WhenFull::Write).await.map(drop) },
            async { redis.wipe(shard, fence, 0).await.map(drop) },
            redis.discard(shard, fence.epoch),
            redis.remove(shard),
        );
        for outcome in <[Result<(), Fault>; 11]>::from(tried) {
            let names_slot =
                matches!(&outcome, Err(Fault::Away(why)) if why.contains(&format!("slot {slot} is being moved")));
            assert!(names_slot, "{shard}: {outcome:?}");
        }

        // A key that both nodes had would fail this.
        keys.iter().for_each(migrate);
        [other, server].iter().for_each(|node| node.command(&["CLUSTER", "SETSLOT", &slot, "NODE", to]));
        let (meta, found) = redis.read(shard, &wants).await.unwrap();
        assert_eq!((meta.unwrap().fence, found[0].fields.len()), (fence, 2));
    };
    join_all((0..).zip(fences).map(split)).await;
    assert_eq!([server, other].map(|node| node.try_command::<u64>(&["DBSIZE"]).unwrap()), [0, 160]);
}

#[tokio::test]
async fn a_read_or_write_that_meets_a_lost_key_has_the_shard_rebuilt() {
    let server = Server::cluster().await;
    let harms: [(&[&str], &str); 6] = [
        (&["DEL", "app:{p:0}:k:a"], "a"),
        (&["HDEL", "app:{p:0}:k:a", "g"], "a"),
        (&["HSET", "app:{p:0}:k:gone", "f", "back"], "gone"),
        (&["DEL", "app:{p:0}:timers"], "a"),
        (&["DEL", "app:{p:0}:sizes"], "new"),
        (&["DEL", "app:{p:0}:sizes", "app:{p:0}:k:a", "app:{p:0}:timers"], "a"),
    ];
    for (harm, key) in harms {
        for writes in [false, true] {
            let fence = server.fill().await;
            server.touch(key).await.unwrap();
            server.command(harm);
            let met = match writes {
                true => server.apply(fence, &[field(key, "h", Some("3")), timer(key, None)], 6).await.map(drop),
                false => server.touch(key).await,
            };
            assert!(matches!(&met, Err(Fault::State(why)) if why.contains("has lost keys")), "{harm:?}: {met:?}");
            assert_eq!(server.position().await, Fence::NOWHERE, "{harm:?}");
        }
    }
}

#[tokio::test]
async fn no_sequence_of_changes_and_claims_looks_like_a_loss() {
    let (server, mut random) = (Server::cluster().await, fastrand::Rng::with_seed(7));
    let mut fence = server.fill().await;
    for position in 6..200 {
        let mut change = || {
            let (key, value) = (["", "a", "meta", "timers"][random.usize(..4)], random.bool().then_some("1"));
            if random.bool() { timer(key, value) } else { field(key, ["f", "g"][random.usize(..2)], value) }
        };
        fence = server.apply(fence, &[(); 6].map(|()| change()), position).await.unwrap();
        if position % 10 == 0 {
            fence = server.claim(Some(fence.epoch.0), position).await.unwrap();
        }
        for key in ["", "a", "meta", "timers"] {
            server.touch(key).await.unwrap();
        }
    }
    assert_eq!(server.position().await, 199);
}

#[tokio::test]
async fn a_shard_whose_last_owner_kept_no_sizes_is_measured_and_not_rebuilt() {
    let server = Server::cluster().await;
    server.fill().await;
    // What such an owner leaves: another epoch, and other keys.
    server.command(&["HSET", "app:{p:0}:meta", "epoch", "20"]);
    server.command(&["DEL", "app:{p:0}:k:a"]);
    server.command(&["EVAL", "for n = 1, 5000 do redis.call('HSET', KEYS[1] .. n, 'f', 'v') end", "1", "app:{p:0}:k:"]);
    server.touch("a").await.unwrap();

    assert_eq!(server.claim(Some(20), 30).await.unwrap().position, 5);
    for key in ["a", "1", "2500", "5000"] {
        server.touch(key).await.unwrap();
    }
    server.command(&["DEL", "app:{p:0}:k:2500"]);
    assert!(matches!(server.touch("2500").await, Err(Fault::State(_))));
}

#[tokio::test]
async fn no_command_has_more_than_3999_words() {
    let server = Server::cluster().await;
    let fence = server.fill().await;
    // Redis refuses nothing for its length, but a monitor is shown every command, also those of scripts.
    let mut monitor = server.admin.get_connection().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();

    let names: Vec<String> = (0..9_000).map(|number| number.to_string()).collect();
    let mut changes = Vec::new();
    for value in [Some("1"), None, Some("2")] {
        changes.extend(names.iter().map(|name| field("large", name, value)));
        changes.extend(names.iter().map(|name| timer(name, value)));
    }
    changes.extend(names.iter().map(|name| field(name, "f", Some("1"))));
    server.apply(fence, &changes, 6).await.unwrap();
    let want =
        ReadRequest { fields: names.iter().map(|name| name.as_str().into()).collect(), ..ReadRequest::default() };
    let found = server.redis.read(&server.shard, &[("large", &want)]).await.unwrap().1.remove(0);
    assert!(found.complete && found.fields.iter().all(|(_, value)| value.as_deref() == Some(b"2")));
    let one = ReadRequest { fields: ["f".into()].into(), ..ReadRequest::default() };
    let wants: Vec<_> = names.iter().map(|name| (name.as_str(), &one)).collect();
    assert_eq!(server.redis.read(&server.shard, &wants).await.unwrap().1.len(), names.len());
    server.redis.remove(&server.shard).await.unwrap();
    assert_eq!(server.try_command::<u64>(&["DBSIZE"]), Ok(0));

    server.command(&["ECHO", "the end"]);
    let lines = std::iter::repeat_with(|| redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap());
    let words = lines.take_while(|line| !line.contains("the end")).map(|line| line.matches("\" \"").count() + 1);
    assert_eq!(words.max(), Some(3_999));
}
