use serde_json::json;

use super::Timed;
use crate::Registry;
use crate::testing::Driver;

fn sums(name: &str, input: &str, options: &str) -> String {
    let value = if input.len() == 1 { "value" } else { "value.n" };
    format!("{name}: {{type: aggregate, inputs: [{input}], fields: {{n: {{sum: {value}}}}}, {options}}}")
}

#[test]
fn a_result_names_its_window_and_is_timed_at_its_last_millisecond() {
    for (window, start, end, time) in
        [("tumbling: 10ms", 10, 20, 19), ("sliding: 10ms", 2, 12, 12), ("session: 10ms", 12, 12, 12)]
    {
        let windows = sums("win", "a", &format!("window: {{{window}}}, grace: 0s"));
        let mut job = Timed::new(&format!("{windows}, z: {{type: map, inputs: [win], value: [value, 'time']}}"));
        let result = job.send("a", 12, "k", 7).0.take("out").unwrap().remove(0).json();
        assert_eq!(
            result,
            json!([{"window_start": start, "window_end": end, "n": 7}, format!("1970-01-01T00:00:00.0{time}Z")])
        );
    }
}

#[test]
fn a_window_closes_at_the_first_time_when_no_record_can_change_it_and_is_then_forgotten() {
    for (window, closes_at, result) in [
        ("tumbling: 10ms", 25, "k 10/20 {n:1}"),
        ("sliding: 10ms", 18, "k 2/12 {n:1}"),
        ("session: 10ms", 28, "k 12/12 {n:1}"),
    ] {
        let mut job = Timed::new(&sums("z", "a", &format!("window: {{{window}}}, grace: 5ms, emit: final")));
        assert_eq!(job.send("a", 12, "k", 1).advance(closes_at - 1).take(), [""; 0], "{window}");
        assert_eq!(job.advance(closes_at).take(), [result]);
        assert_eq!(job.send("a/1", 12, "k", 1).reasons(), ["late"]);
        assert_eq!((job.finish().take().len(), job.keys("z").len()), (0, 0), "{window}");
    }
}

#[test]
fn a_hopping_window_that_is_still_open_takes_a_record_that_another_does_not() {
    let mut job = Timed::new(&sums("z", "a", "window: {hopping: 10ms, every: 5ms}, grace: 0s"));
    job.send("a", 20, "other", 1).take();
    assert_eq!(job.send("a", 17, "k", 1).send("a", 14, "k", 1).take(), ["k 15/25 {n:1}"]);
    assert_eq!(job.reasons(), ["late"]);
}

#[test]
fn sessions_that_merge_are_deleted() {
    let mut job = Timed::new(&sums("z", "a", "window: {session: 10ms}, grace: 1s"));
    job.send("a", 10, "k", 1).send("a", 30, "k", 2).take();
    assert_eq!(job.send("a", 20, "k", 4).take(), ["k 10/10 null", "k 30/30 null", "k 10/30 {n:7}"]);
    assert_eq!(job.send("a", 15, "k", 8).take(), ["k 10/30 {n:15}"]);
}

#[test]
fn small_windows_add_up_in_larger_ones_as_updates_or_as_final_results() {
    for emit in ["updates", "final"] {
        let small = sums("small", "a", &format!("window: {{tumbling: 10ms}}, grace: 50ms, emit: {emit}"));
        let mut job =
            Timed::new(&format!("{small}, {}", sums("z", "small", "window: {tumbling: 30ms}, grace: 0s, emit: final")));
        job.send("a", 45, "k", 1).send("a", 5, "k", 2).send("a", 6, "k", 4).send("a", 25, "k", 8);
        assert_eq!(job.advance(79).take(), [""; 0]);
        assert_eq!(job.advance(80).take(), ["k 0/30 {n:14}"]);
        assert_eq!((job.finish().take(), job.reasons()), (vec!["k 30/60 {n:1}".to_owned()], Vec::new()));
        let steps = ["small", "z", "z-rows"].into_iter().take(if emit == "final" { 2 } else { 3 });
        assert!(steps.flat_map(|step| job.keys(step)).next().is_none());
    }
}

#[test]
fn a_row_that_moves_to_another_time_leaves_its_window_unless_that_has_closed() {
    let mut job = Timed::new(&sums("z", "s", "by: '1', window: {tumbling: 10ms}, grace: 10ms"));
    job.send("s", 1, "x", 1).send("s", 2, "y", 2).take();
    assert_eq!(job.send("s", 11, "x", 4).take(), ["1 0/10 {n:2}", "1 10/20 {n:4}"]);
    assert_eq!(job.send("s", 21, "y", 8).send("s", 22, "x", ()).take(), ["1 20/30 {n:8}", "1 10/20 null"]);
}

#[test]
fn a_table_step_keeps_windows_after_they_close() {
    let mut job = Timed::new(&format!(
        "{}, z: {{type: table, inputs: [win]}}",
        sums("win", "a", "window: {tumbling: 10ms}, grace: 0s")
    ));
    assert_eq!(job.send("a", 1, "k", 1).send("a", 11, "k", 1).finish().keys("z"), ["k@0/10", "k@10/20"]);
}

#[test]
fn open_windows_are_looked_up_by_key_and_time() {
    for (window, wanted) in
        [("tumbling: 10ms", json!([4, 8])), ("session: 5ms", json!([4, 8])), ("sliding: 1ms", json!([4, 8]))]
    {
        let mut job = Timed::new(&sums("z", "a", &format!("window: {{{window}}}, grace: 0s, emit: final")));
        [(5, 1), (15, 2), (25, 4), (35, 8), (45, 16)].into_iter().for_each(|(time, n)| _ = job.send("a", time, "k", n));
        let view = |query: &[(&str, &str)]| {
            job.0.view("z", "k", &query.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect())
        };
        let sums = |view: serde_json::Value| {
            json!(Vec::from_iter(view["windows"].as_array().unwrap().iter().map(|it| &it["value"]["n"])))
        };
        assert_eq!(
            sums(view(&[("from", "25"), ("to", "1970-01-01T00:00:00.035Z")]).unwrap().unwrap()),
            wanted,
            "{window}"
        );
        let next = view(&[("limit", "2")]).unwrap().unwrap()["next"].clone();
        assert_eq!(sums(view(&[("after", next.as_str().unwrap()), ("from", "45")]).unwrap().unwrap()), json!([16]));
        assert!(view(&[("from", "noon")]).unwrap_err().to_string().contains("RFC 3339"));
    }
}

#[test]
fn window_key_adds_the_window_in_the_keys_format() {
    for (format, wanted) in [
        ("string", &b"7@0/10"[..]),
        ("json", br#"{"key":7,"window_start":0,"window_end":10}"#),
        ("int", &[[0, 0, 0, 7], [0; 4], [0; 4], [0; 4], [0, 0, 0, 10]].concat()),
    ] {
        let (step, sink) = (
            sums("z", "a", "by: value, window: {tumbling: 10ms}, grace: 0s"),
            format!("window_key: true, key_format: {format}"),
        );
        let mut job = Timed(Driver::new(&Timed::topology(&step, &sink), &Registry::default()).unwrap());
        assert_eq!(job.send("a", 1, "k", 7).0.take("out").unwrap()[0].record().key(), Some(wanted));
    }
}

#[test]
fn mistakes_in_a_window_are_named() {
    for (options, why) in [
        ("window: {tumbling: 5m}", "needs a grace"),
        ("grace: 1s", "goes with a window"),
        ("emit: final", "only a window"),
        ("window: {hopping: 5m}, grace: 0s", "write one of"),
        ("window: {tumbling: 0s}, grace: 0s", "above 0"),
        ("window: {hopping: 1m, every: 2m}, grace: 0s", "at most the length"),
        ("window: {hopping: 1001s, every: 1s}, grace: 0s", "over 1000 windows"),
        ("window: {sliding: 99999d}, grace: 0s", "over the limit"),
        ("window: {session: 1s}, grace: soon", "or 0s"),
        ("window: {tumbling: 5m}, grace: 0s, retention: 1d", "forgotten when it closes"),
    ] {
        let refusal = Timed::refusal(&sums("z", "a", options));
        assert!(refusal.contains(why), "{options}: {refusal}");
    }
    assert!(Timed::refusal(&sums("z", "s", "window: {session: 1s}, grace: 0s")).contains("take streams"));
    let refusal = |topology: String| Driver::new(&topology, &Registry::default()).err().unwrap().to_string();
    assert!(refusal(Timed::topology(&sums("z", "a", ""), "window_key: true")).contains("gives no windows"));
    let windows = Timed::topology(&sums("z", "a", "window: {tumbling: 1s}, grace: 0s"), "");
    assert!(refusal(windows + "\ntopics: {config: {cleanup.policy: compact}}").contains("add window_key"));
}
