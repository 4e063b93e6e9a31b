//! Windows and joins on random input, against their rules worked out by brute force.

use std::collections::{BTreeMap, BTreeSet};

use super::Timed;

const GRACE: i64 = 40;

#[derive(Clone, Copy)]
struct Record {
    key: u8,
    time: i64,
    /// Its partition's stream time.
    reached: i64,
    /// Each has another bit, so a sum says which records it has.
    value: i64,
}

/// Sends records to three partitions of each topic, each with a time of its own.
fn send(job: &mut Timed, topics: &[&str], random: &mut fastrand::Rng) -> Vec<Vec<Record>> {
    let (mut sent, mut reached) = (vec![Vec::new(); topics.len()], BTreeMap::<_, i64>::new());
    for bit in 0..40 {
        let (topic, partition) = (random.usize(..topics.len()), random.u8(..3));
        let reached = reached.entry((topic, partition)).or_default();
        let (key, time) = (random.u8(..2), (*reached + random.i64(-70..90)).max(0));
        *reached = time.max(*reached);
        job.send(&format!("{}/{partition}", topics[topic]), time, key.to_string(), 1_i64 << bit);
        sent[topic].push(Record { key, time, reached: *reached, value: 1 << bit });
    }
    sent
}

fn is_on_time(record: &&Record) -> bool {
    record.time >= record.reached - GRACE
}

/// The sum of each key and window.
fn windows(kind: &str, size: i64, sent: &[Record]) -> BTreeMap<(u8, i64, i64), i64> {
    let (mut sums, taken) = (BTreeMap::new(), Vec::from_iter(sent.iter().filter(is_on_time)));
    let times = |key| BTreeSet::from_iter(taken.iter().filter(|it| it.key == key).map(|it| it.time));
    for record @ &Record { key, time, reached, value } in sent {
        let spans: BTreeSet<(i64, i64)> = match kind {
            "hopping" => {
                let has_it = |start: &i64| start % 7 == 0 && start + size > reached - GRACE;
                (time - size + 1..=time).filter(has_it).map(|start| (start, start + size)).collect()
            }
            _ if !is_on_time(&record) => continue,
            "sliding" => {
                let starts = times(key).into_iter().flat_map(|other| [other - size, other + 1]);
                starts
                    .filter(|start| (*start..=start + size).contains(&time))
                    .map(|start| (start, start + size))
                    .collect()
            }
            _ => {
                let grow = |edge: i64, other: &i64| if (edge - other).abs() <= size { *other } else { edge };
                [(times(key).range(..time).rev().fold(time, grow), times(key).range(time..).fold(time, grow))].into()
            }
        };
        spans.into_iter().for_each(|(start, end)| *sums.entry((key, start, end)).or_default() += value);
    }
    sums
}

#[test]
fn each_kind_of_window_has_the_records_that_its_rule_gives_it() {
    for seed in 0..240 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (kind, emit) =
            (["hopping", "sliding", "session"][seed as usize % 3], ["updates", "final"][seed as usize % 2]);
        let (size, every) = (
            random.i64(7..if kind == "sliding" { 1_200 } else { 50 }),
            if kind == "hopping" { "every: 7ms" } else { "" },
        );
        let mut job = Timed::new(&format!(
            "z: {{type: aggregate, inputs: [a], window: {{{kind}: {size}ms, {every}}}, grace: {GRACE}ms, emit: {emit},
                 fields: {{n: {{sum: value}}}}}}"
        ));
        let sent = send(&mut job, &["a"], &mut random).remove(0);
        let wanted = windows(kind, size, &sent)
            .into_iter()
            .map(|((key, start, end), sum)| (format!("{key} {start}/{end}"), format!("{{n:{sum}}}")));
        let written = job.finish().take();
        let mut rows = BTreeMap::from_iter(
            written.iter().map(|row| row.rsplit_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap()),
        );
        assert!(emit == "updates" || rows.len() == written.len(), "seed {seed}: a final result came twice");
        rows.retain(|_, value| value != "null");
        assert_eq!((rows, job.keys("z").len()), (wanted.collect(), 0), "seed {seed}");
    }
}

#[test]
fn a_join_of_streams_has_each_pair_once_and_each_record_with_no_match() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (how, before, after) =
            (["inner", "left", "outer"][seed as usize % 3], random.i64(0..30), random.i64(0..30));
        let mut job = Timed::new(&format!(
            "z: {{type: join, inputs: [a, b], how: {how}, within: {{before: {before}ms, after: {after}ms}}, grace: {GRACE}ms,
                 value: 'left.orValue(0) + right.orValue(0)'}}"
        ));
        let sent = send(&mut job, &["a", "b"], &mut random);
        let [lefts, rights] = [0, 1].map(|side| Vec::from_iter(sent[side].iter().filter(is_on_time)));
        let matches = |l: &Record, r: &Record| l.key == r.key && (l.time - before..=l.time + after).contains(&r.time);
        let pairs =
            lefts.iter().flat_map(|l| rights.iter().filter(|r| matches(l, r)).map(|r| (l.key, l.value + r.value)));
        let left = lefts.iter().filter(|l| how != "inner" && !rights.iter().any(|r| matches(l, r)));
        let right = rights.iter().filter(|r| how == "outer" && !lefts.iter().any(|l| matches(l, r)));
        let wanted =
            pairs.chain(left.chain(right).map(|it| (it.key, it.value))).map(|(key, value)| format!("{key} {value}"));
        let (mut wanted, mut found) = (Vec::from_iter(wanted), job.finish().take());
        wanted.sort();
        found.sort();
        assert_eq!((found, job.reasons().len()), (wanted, 40 - lefts.len() - rights.len()), "seed {seed}");
    }
}
