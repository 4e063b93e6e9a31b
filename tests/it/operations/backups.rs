//! What `backup`, `restore` and `repartition` refuse, and what they say would be lost.

use std::fs;

use rdkafka::{Offset, TopicPartitionList};

use super::{LANES, ack, app, digest_of, ids, lose_everything, refusal, report, wake};
use crate::offline::assert_says;
use crate::support::{Process, output, wait_for};

#[test]
fn a_restore_delivers_again_what_was_acked_since_and_refuses_a_damaged_file_or_an_application_with_state() {
    let app = app(LANES);
    assert_says(&refusal(&app, &["backup", "b"]), &["has not run"]);
    let instance = app.run(&[]);
    app.send("wakes", [wake("ops", "a")]);
    let before = digest_of(&app, &["a"]);
    assert_says(&refusal(&app, &["backup", "keys.json"]), &["it exists, and is no backup"]);
    report(&app, &["backup", "b"]);
    report(&app, &["backup", "b"]);
    app.send("wakes", [wake("ops", "b")]);
    let after = digest_of(&app, &["a", "b"]);
    assert_eq!(ids(&ack(&app, &after)["consumed"]), ["a", "b"]);
    assert_says(&refusal(&app, &["restore", "b", "--apply"]), &["has state", "tidemark reset"]);
    assert!(instance.terminate().success());
    lose_everything(&app);

    let whole = fs::read(app.dir.path().join("b")).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &altered, b""] {
        fs::write(app.dir.path().join("damaged"), damaged).unwrap();
        assert_says(&refusal(&app, &["restore", "damaged", "--apply"]), &["cut short or altered"]);
    }
    assert_says(&app.cli(&["restore", "b"]).ok(), &["2 offsets past the backup", "are lost", "Nothing was changed"]);
    assert_eq!(app.kafka.topics(&format!("{}-", app.name)), [""; 0]);

    let generation = report(&app, &["restore", "b", "--apply"])["generation"].clone();
    let again = report(&app, &["restore", "b", "--apply"]);
    assert_eq!((&again["was_done"], &again["generation"]), (&true.into(), &generation));
    let _instance = app.run(&[]);
    let is_later = |digest: &serde_json::Value| digest["revision"].as_u64() > after["revision"].as_u64();
    app.wait_for("digests", "both again", |digest| is_later(digest) && ids(&digest["entries"]) == ["a", "b"]);
    assert_eq!(ids(&ack(&app, &after)["consumed"]), [""; 0], "its seqs may be of other entries now");
    assert_eq!(ids(&ack(&app, &before)["consumed"]), ["a"]);
    app.cli(&["audit"]).ok();
}

#[test]
fn entries_whose_wakes_have_aged_out_are_lost_by_a_reset_which_says_so_and_kept_by_a_repartition() {
    let mut app = app(LANES);
    let instance = app.run(&[]);
    app.send("wakes", [wake("ops", "a")]);
    let seen = digest_of(&app, &["a"]);
    let mut ends = TopicPartitionList::new();
    (0..2).for_each(|partition| ends.add_partition_offset(&app.topic("wakes"), partition, Offset::End).unwrap());
    app.kafka.delete_records(&ends);
    app.edit(|topology| topology["partitions"] = 3.into());
    assert_says(&app.cli(&["repartition"]).ok(), &["from 2 to 3 partitions", "1 pending", "Stop its 1 instance first"]);
    assert_says(&refusal(&app, &["repartition", "--apply"]), &["has live instances"]);
    assert!(instance.terminate().success());
    assert_says(&app.cli(&["reset"]).ok(), &["1 pending", "has lost its first 1 offset", "tidemark repartition"]);

    let cut_short = Process::spawn("repartition", app.command(&["repartition", "--apply"]));
    cut_short.wait_for_log("making the internal topics");
    cut_short.kill();
    assert_says(
        &output(app.run_command(&[]), "").stderr,
        &["a repartition of this application has begun and not ended"],
    );
    assert_eq!(report(&app, &["repartition", "--apply"])["resumes"], true);
    wait_for("the copy to go", || app.kafka.topics(&format!("{}-staging", app.name)).is_empty());
    let _instance = app.run(&[]);
    assert_eq!(ids(&ack(&app, &seen)["consumed"]), ["a"]);
}

#[test]
fn a_directory_keeps_the_latest_backups_and_nothing_else_is_deleted() {
    let app = app(LANES);
    assert!(app.run(&[]).terminate().success());
    let (name, directory) = (&app.name, app.dir.path().join("backups"));
    fs::create_dir(&directory).unwrap();
    let others =
        ["-20200101T000000Z.backup", "-20210101T000000Z.backup", "-eu-20200101T000000Z.backup", "-final.backup"];
    others.iter().for_each(|end| fs::write(directory.join(format!("{name}{end}")), "").unwrap());
    let written = report(&app, &["backup", "backups", "--keep", "2"])["file"].clone();
    assert!(app.dir.path().join(written.as_str().unwrap()).is_file());
    assert_eq!(others.map(|end| directory.join(format!("{name}{end}")).exists()), [false, true, true, true]);
    assert_eq!(fs::read_dir(directory).unwrap().count(), 4);
}
