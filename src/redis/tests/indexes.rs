//! Ranges of fields and of keys, on a real Redis.

use super::{Server, field};
use crate::redis::layout::UNINDEXED;
use crate::runtime::{Fault, Fence, Store};
use crate::state::{Change, KeyState, Range, ReadRequest, Writes};

fn numbered(key: &str, numbers: std::ops::Range<usize>, value: Option<&str>) -> Vec<Change> {
    numbers.map(|number| field(key, &format!("{number:05}"), value)).collect()
}

impl Server {
    /// A shard as a task leaves it that has found nothing there.
    async fn wiped(&self) -> Fence {
        let fence = self.claim(None, 1).await.unwrap();
        let _ = self.redis.wipe(&self.shard, fence, 0).await.unwrap();
        Fence { writes: 1, ..fence }
    }

    /// The first three names in a range, and how many fields were read for them.
    async fn page(&self, key: &str, range: &Range) -> Result<(String, usize), Fault> {
        let (_, mut found) = self.redis.read(&self.shard, &[(key, &ReadRequest::range(range.clone(), 3))]).await?;
        let (mut state, read, none) = (KeyState::default(), found[0].fields.len(), Writes::new());
        state.fill(found.remove(0));
        let names: Vec<_> = state.range(range, 3, &none).unwrap().into_iter().map(|(name, _)| name).collect();
        Ok((names.join(" "), read))
    }

    async fn keys(&self, range: &Range) -> Result<Option<Vec<String>>, Fault> {
        Ok(self.redis.read_keys(&self.shard, range, 3).await?.1)
    }

    fn has_order(&self, key: &str) -> bool {
        self.try_command(&["EXISTS", &format!("app:{{p:0}}:o:{key}")]).unwrap()
    }
}

#[tokio::test]
async fn a_page_of_a_large_key_reads_only_that_page_and_a_key_has_an_order_only_while_it_is_large() {
    for server in [Server::start().await, Server::cluster().await] {
        let mut fence = server.apply(server.wiped().await, &numbered("k", 0..UNINDEXED, Some("v")), 1).await.unwrap();
        let after = Range::all().after("00100");
        assert_eq!(server.page("k", &after).await.unwrap(), ("00101 00102 00103".into(), UNINDEXED));
        assert!(!server.has_order("k"));

        let changes = [numbered("k", UNINDEXED..9_000, Some("v")), numbered("k", 102..103, None)].concat();
        fence = server.apply(fence, &changes, 2).await.unwrap();
        assert_eq!(server.page("k", &after).await.unwrap(), ("00101 00103 00104".into(), 3));
        assert_eq!(server.page("k", &Range::prefix("001").reversed()).await.unwrap(), ("00199 00198 00197".into(), 3));
        assert_eq!(server.page("k", &Range::all().from("08999")).await.unwrap(), ("08999".into(), 1));
        assert_eq!(server.page("none", &after).await.unwrap(), (String::new(), 0));

        server.apply(fence, &numbered("k", 2..9_000, None), 3).await.unwrap();
        assert_eq!(
            (server.page("k", &Range::all()).await.unwrap().0, server.has_order("k")),
            ("00000 00001".into(), false)
        );
    }
}

#[tokio::test]
async fn keys_are_listed_while_they_have_a_field() {
    for server in [Server::start().await, Server::cluster().await] {
        let changes = ["a", "b1", "b2", "b3", "b4", "b5", "c"].map(|key| field(key, "f", Some("v")));
        let fence = server.apply(server.wiped().await, &changes, 1).await.unwrap();
        let changes = [field("b2", "f", None), field("b3", "f", None), field("b3", "g", Some("v"))];
        server.apply(fence, &changes, 2).await.unwrap();
        assert_eq!(server.keys(&Range::prefix("b")).await.unwrap().unwrap(), ["b1", "b3", "b4"]);
        assert_eq!(server.keys(&Range::prefix("b").after("b4")).await.unwrap().unwrap(), ["b5"]);
    }
}

#[tokio::test]
async fn what_an_owner_wrote_without_indexes_is_read_whole_until_the_next_claim_indexes_it() {
    for server in [Server::start().await, Server::cluster().await] {
        let changes = [numbered("k", 0..5_000, Some("v")), numbered("gone", 0..600, Some("v"))].concat();
        server.apply(server.wiped().await, &changes, 1).await.unwrap();
        // As the first release does: it claims the shard, and changes only the hashes.
        server.try_command::<()>(&["HSET", "app:{p:0}:meta", "epoch", "2"]).unwrap();
        server.try_command::<()>(&["HDEL", "app:{p:0}:k:k", "00001"]).unwrap();
        server.try_command::<()>(&["HSET", "app:{p:0}:k:new", "f", "v"]).unwrap();
        server.try_command::<()>(&["UNLINK", "app:{p:0}:k:gone"]).unwrap();
        assert_eq!(server.page("k", &Range::all()).await.unwrap(), ("00000 00002 00003".into(), 4_999));
        assert_eq!(server.keys(&Range::all()).await.unwrap(), None);

        let fence = server.claim(Some(2), 3).await.unwrap();
        server.apply(fence, &[field("k", "00002", None), field("later", "f", Some("v"))], 2).await.unwrap();
        assert_eq!(server.page("k", &Range::all()).await.unwrap(), ("00000 00003 00004".into(), 3));
        assert_eq!(server.keys(&Range::all()).await.unwrap().unwrap(), ["k", "later", "new"]);
        assert!(!server.has_order("gone"));
    }
}

#[tokio::test]
async fn a_lost_order_has_the_shard_rebuilt_whether_a_read_or_a_write_finds_that() {
    for by_write in [false, true] {
        let server = Server::start().await;
        let fence = server.apply(server.wiped().await, &numbered("k", 0..600, Some("v")), 1).await.unwrap();
        server.try_command::<()>(&["UNLINK", "app:{p:0}:o:k"]).unwrap();
        let outcome = match by_write {
            true => server.apply(fence, &[field("k", "f", Some("v"))], 2).await.map(drop),
            false => server.page("k", &Range::all()).await.map(drop),
        };
        assert!(matches!(outcome, Err(Fault::State(_))), "{outcome:?}");
        assert_eq!(server.redis.meta(&server.shard).await.unwrap().unwrap().fence.position, Fence::NOWHERE);
    }
}

#[tokio::test]
async fn a_full_redis_is_given_no_indexes_and_its_shard_still_works() {
    let server = Server::start().await;
    server.apply(server.wiped().await, &numbered("k", 0..600, Some("v")), 1).await.unwrap();
    server.try_command::<()>(&["HSET", "app:{p:0}:meta", "epoch", "2"]).unwrap();
    server.command(&["CONFIG", "SET", "maxmemory", "1"]);
    let fence = server.claim(Some(2), 3).await.unwrap();
    server.command(&["CONFIG", "SET", "maxmemory", "0"]);
    server.apply(fence, &[field("k", "00000", None)], 2).await.unwrap();
    assert_eq!(server.page("k", &Range::all()).await.unwrap(), ("00001 00002 00003".into(), 599));
    assert_eq!(server.keys(&Range::all()).await.unwrap(), None);

    server.claim(Some(3), 4).await.unwrap();
    assert_eq!(server.page("k", &Range::all()).await.unwrap(), ("00001 00002 00003".into(), 3));
}

#[tokio::test]
async fn a_walk_through_a_shard_shows_an_index_that_was_lost() {
    for (lost, wanted) in [("none", 0), ("keys", 1), ("o:k", 1)] {
        let server = Server::start().await;
        server.apply(server.wiped().await, &numbered("k", 0..600, Some("v")), 1).await.unwrap();
        server.try_command::<()>(&["UNLINK", &format!("app:{{p:0}}:{lost}")]).unwrap();
        let mut nameless = 0;
        server.redis.visit(&server.shard, &mut |change| nameless += usize::from(change.name.is_empty())).await.unwrap();
        assert_eq!(nameless, wanted, "{lost}");
    }
}

#[tokio::test]
async fn any_names_of_a_key_are_read_without_the_rest() {
    for server in [Server::start().await, Server::cluster().await] {
        server.apply(server.wiped().await, &numbered("k", 0..600, Some("v")), 1).await.unwrap();
        for (key, limit, wanted) in [("k", 0, (0, 600)), ("k", 9, (9, 600)), ("k", 999, (600, 600)), ("no", 9, (0, 0))]
        {
            let (_, names) = server.redis.names(&server.shard, key, limit).await.unwrap();
            assert_eq!((std::collections::BTreeSet::from_iter(names.some).len(), names.total), wanted);
        }
    }
}

#[tokio::test]
async fn a_key_that_a_failed_script_made_enters_the_index_when_that_is_replayed() {
    let server = Server::start().await;
    let fence = server.apply(server.wiped().await, &[], 5).await.unwrap();
    let changes = [field("a", "f", Some("written")), field("z", "f", Some("refused at first"))];
    server.command(&["SET", "app:{p:0}:k:z", "not a hash"]);
    assert!(server.apply(fence, &changes, 9).await.is_err());
    server.command(&["DEL", "app:{p:0}:k:z"]);
    server.apply(fence, &changes, 9).await.unwrap();
    assert_eq!(server.keys(&Range::all()).await.unwrap().unwrap(), ["a", "z"]);
}

#[tokio::test]
async fn an_index_that_has_lost_a_key_is_never_read_or_added_to_and_a_claim_makes_it_again() {
    for finder in ["read", "write", "claim"] {
        let server = Server::start().await;
        let fence = server.apply(server.wiped().await, &[field("a", "f", Some("v"))], 5).await.unwrap();
        server.command(&["DEL", "app:{p:0}:keys"]);
        match finder {
            "read" => assert!(server.keys(&Range::all()).await.is_err()),
            "write" => assert!(server.apply(fence, &[field("b", "f", Some("v"))], 9).await.is_err()),
            _ => {
                server.claim(Some(fence.epoch.0), fence.epoch.0 + 1).await.unwrap();
                assert_eq!(server.keys(&Range::all()).await.unwrap().unwrap(), ["a"]);
            }
        }
    }
}
