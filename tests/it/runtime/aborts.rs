//! What an aborted transaction wrote is never read, and none is left open for long.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{
    OpenTransactions, TASKS, assert_exactly_once, behind_a_proxy, cluster_behind_proxies, send_groups, wait_running,
};
use crate::support::{App, Message, PATIENCE, wait_for};

const INIT_PRODUCER_ID: u16 = 22;
const TXN_OFFSET_COMMIT: u16 = 28;

/// The broker's own fault: had both aborts one producer id, this follower would hide the second from small fetches.
#[test]
fn a_follower_that_copies_two_aborts_at_once_and_then_leads_shows_neither() {
    let (links, cluster) = cluster_behind_proxies(Vec::new());
    let app = App::on(&cluster, "prefer");
    let (ledger, open) = (app.topic("ledger"), OpenTransactions::of(&app));
    let instance = app.run(&["--instance", "pod"]);
    wait_running(&instance, TASKS);
    let follower = cluster.leader(&ledger, 0);
    cluster.stop(follower);
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);

    // A transaction whose offsets get no answer is given up, and tried again.
    let requests = links[cluster.group_coordinator(&app.name) as usize - 1].hold_at(TXN_OFFSET_COMMIT, "pod/stateful");
    send_groups(&app, 8..24);
    let held = [(); 2].map(|()| open.hold(&requests, &ledger, &[0]));
    drop(requests.recv_timeout(PATIENCE).expect("a third try"));
    drop((requests, held));
    assert_exactly_once(&app, 24);
    // A fetch's end is rounded up to the next entry in the partition's index.
    send_groups(&app, 24..96);
    assert_exactly_once(&app, 96);
    assert!(instance.terminate().success());

    let other: BaseProducer = app.kafka.config().set("transactional.id", app.topic("other")).create().unwrap();
    other.init_transactions(PATIENCE).unwrap();
    other.begin_transaction().unwrap();
    other.send(BaseRecord::<(), _>::to(&ledger).partition(0).payload("another producer's")).unwrap();
    other.commit_transaction(PATIENCE).unwrap();

    let places = |records: Vec<Message>| Vec::from_iter(records.iter().map(|one| (one.partition, one.offset)));
    let committed = places(app.kafka.read(&ledger));
    cluster.start_again(follower);
    cluster.wait_in_sync();
    cluster.stop(cluster.leader(&ledger, 0));
    assert_eq!(cluster.leader(&ledger, 0), follower);
    let shown = places(app.kafka.read_with(&ledger, &[("max.partition.fetch.bytes", "1")]));
    assert!(shown == committed, "{} records are shown, and {} were committed", shown.len(), committed.len());
}

#[test]
fn a_restarted_instance_ends_what_its_predecessor_left_open_and_keeps_clear_of_its_ids() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let (ledger, open, all) = (app.topic("ledger"), OpenTransactions::of(&app), &[0, 1, 2, 3]);
    let run = || app.run(&["--instance", "pod", "--kafka", "transaction.timeout.ms=600000"]);
    let noted = || app.kafka.noted_serial(&app.name, "pod/stateful");
    let first = run();
    wait_running(&first, TASKS);
    wait_for("the first note", || noted().is_some());
    let began_with = noted();

    // It dies in its second try, so with another id than it started with.
    let requests = proxy.hold_at(TXN_OFFSET_COMMIT, "pod/stateful");
    send_groups(&app, 0..8);
    let held = [(); 2].map(|()| open.hold(&requests, &ledger, all));
    let last = noted();
    first.kill();
    assert!(last > began_with && open.any(&ledger, all));
    drop((requests, held));

    let _second = run();
    wait_for("the open transaction to end", || !open.any(&ledger, all));
    assert_exactly_once(&app, 8);
    // Had the first only been frozen, it would wake to take the next.
    assert!(noted() > last.map(|last| last + 1));
}

#[test]
fn an_id_is_reserved_two_aborts_ahead_until_that_succeeds_and_no_work_waits_for_it() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let requests = proxy.hold_at(INIT_PRODUCER_ID, "pod/stateful-9");
    let instance = app.run(&["--instance", "pod"]);
    let _held = requests.recv_timeout(PATIENCE).expect("a reservation");
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);
    assert_eq!(app.kafka.noted_serial(&app.name, "pod/stateful"), Some(7));
    wait_for("a second try to fail", || instance.log().matches("cannot reserve a transactional id").count() > 1);
}

#[test]
fn the_next_producer_does_not_wait_for_the_end_of_the_failed_transaction() {
    let (proxy, kafka) = behind_a_proxy();
    let app = App::on(&kafka, "prefer");
    let instance = app.run(&["--instance", "pod", "--kafka", "transaction.timeout.ms=600000"]);
    wait_running(&instance, TASKS);
    let offsets = proxy.hold_at(TXN_OFFSET_COMMIT, "pod/stateful-7");
    send_groups(&app, 0..8);
    let _unanswered = offsets.recv_timeout(PATIENCE).expect("a transaction");
    let endings = proxy.hold_at(INIT_PRODUCER_ID, "pod/stateful-7");
    let ending = endings.recv_timeout(PATIENCE).expect("a request to end it");
    wait_for("the next producer", || app.kafka.noted_serial(&app.name, "pod/stateful") > Some(7));
    drop((endings, ending));
    assert_exactly_once(&app, 8);
}
