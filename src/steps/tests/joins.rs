use serde_json::json;

use super::Timed;

fn join(inputs: &str, options: &str) -> Timed {
    Timed::new(&format!("z: {{type: join, inputs: [{inputs}], value: [left, right], {options}}}"))
}

#[test]
fn a_record_with_no_match_is_written_once_none_can_come_and_only_then() {
    let mut job = join("a, b", "how: outer, within: {before: 2ms, after: 10ms}, grace: 5ms");
    job.send("a", 100, "k", 1).send("b", 100, "other", 2).send("a", 100, "met", 3);
    assert_eq!(job.advance(107).take(), [""; 0]);
    assert_eq!(job.advance(108).take(), ["other [null,2]"]);
    assert_eq!(job.advance(115).send("b", 110, "met", 4).take(), ["met [3,4]"]);
    assert_eq!(job.advance(116).take(), ["k [1,null]"]);
    assert_eq!(job.send("b/1", 110, "k", 5).reasons(), ["late"]);
    assert_eq!((job.finish().take().len(), job.keys("z").len()), (0, 0));
}

#[test]
fn an_unmatched_record_is_never_late_for_the_next_window() {
    let mut job = Timed::new(
        "j: {type: join, inputs: [a, b], how: left, within: {before: 0s, after: 100ms}, grace: 0s},
         z: {type: aggregate, inputs: [j], window: {tumbling: 10ms}, grace: 0s, emit: final, fields: {n: count}}",
    );
    assert_eq!(job.send("a", 1, "k", 1).send("a", 9, "k", 1).advance(109).take(), [""; 0]);
    assert_eq!((job.advance(110).take(), job.reasons()), (vec!["k 0/10 {n:2}".to_owned()], Vec::new()));
}

#[test]
fn a_null_key_or_via_matches_nothing() {
    let mut streams = join("a, b", "how: left, within: {before: 1s, after: 1s}, grace: 0s");
    assert_eq!(streams.send("a", 1, (), 1).send("b", 1, (), 2).finish().take(), ["- [1,null]"]);
    for (inputs, options) in [("a, t", "as_of: latest"), ("s, t", "")] {
        let mut job = join(inputs, &format!("how: left, via: left.?to, {options}"));
        assert_eq!(job.send("t", 1, "null", 2).send(&inputs[..1], 1, "null", json!({})).take(), ["null [{},null]"]);
    }
}

#[test]
fn a_pair_whose_value_fails_is_a_dead_letter_and_leaves_the_others() {
    let mut job =
        Timed::new("z: {type: join, inputs: [a, b], value: left / right, within: {before: 1s, after: 1s}, grace: 0s}");
    assert_eq!(
        job.send("b", 1, "k", 0).send("b", 1, "k", 2).send("a", 1, "k", 8).send("b", 1, "k", 4).take(),
        ["k 4", "k 2"]
    );
    assert_eq!(job.0.take("dead").unwrap()[0].json(), json!({"left": 8, "right": 0}));

    let mut job = Timed::new("z: {type: join, inputs: [s, t], value: left / right}");
    assert_eq!(job.send("s", 1, "k", 8).send("t", 1, "k", 2).send("t", 1, "k", 0).take(), ["k 4", "k null"]);
    assert_eq!(job.reasons(), ["expression"]);
}

#[test]
fn a_record_with_too_many_matches_is_a_dead_letter() {
    let mut job = Timed::new(
        "many: {type: flat_map, inputs: [b], each: value},
         z: {type: join, inputs: [a, many], how: outer, within: {before: 0s, after: 0s}, grace: 0s}",
    );
    job.send("b", 1, "k", vec![0; 10_000]).send("b", 1, "k", vec![0]).send("a", 1, "k", 1);
    assert_eq!((job.reasons(), job.finish().take().len()), (vec!["limit".to_owned()], 10_001));
}

#[test]
fn a_record_meets_the_row_as_it_was_at_its_time_whichever_line_comes_first() {
    let mut job = join("a, t", "how: left, as_of: event, history: 50ms");
    [9, 10, 25, 30].into_iter().for_each(|time| _ = job.send("a", time, "k", time));
    job.send("t", 20, "k", "new").send("t", 10, "k", "old").send("t", 30, "k", ());
    assert_eq!(job.advance(70).take(), ["k [9,null]", "k [10,old]", "k [25,new]", "k [30,null]"]);
    assert_eq!(job.send("a/1", 20, "k", 1).send("a/2", 19, "k", 2).advance(70).take(), ["k [1,new]"]);
    assert_eq!(job.send("a", 200, "k", 3).send("a", 149, "k", 4).reasons(), ["late", "late"]);
    assert_eq!(job.finish().keys("z"), [""; 0]);
}

#[test]
fn with_latest_a_record_meets_the_table_as_of_the_preceding_line() {
    let mut job = join("a, t", "as_of: latest");
    job.send("a", 5, "k", 1).send("t", 9, "k", "x").send("a", 5, "k", 2).send("t", 1, "k", "y").send("a", 5, "k", 3);
    assert_eq!(job.take(), ["k [2,x]", "k [3,y]"]);
}

#[test]
fn a_right_row_reaches_any_number_of_left_rows() {
    let mut job = join("s, t", "via: left");
    (0..450).for_each(|row| _ = job.send("s", 1, row.to_string(), "k"));
    assert_eq!([job.send("t", 1, "k", 1).take().len(), job.send("t", 1, "k", ()).take().len()], [450, 450]);
    (0..450).for_each(|row| _ = job.send("s", 1, row.to_string(), ()));
    assert_eq!(job.advance(86_400_001).take(), [""; 0]);
    assert_eq!(["z-left", "z-right", "z"].map(|step| job.keys(step).len()), [0; 3]);
}

#[test]
fn an_input_can_be_joined_with_itself() {
    let mut rows = join("s, s", "via: left");
    assert_eq!(rows.send("s", 1, "ann", "bo").send("s", 1, "bo", "cy").take(), ["ann [bo,cy]"]);
    let mut records = join("a, a", "within: {before: 0s, after: 1s}, grace: 0s");
    assert_eq!(records.send("a", 1, "k", 1).send("a", 2, "k", 2).take(), ["k [1,1]", "k [1,2]", "k [2,2]"]);
}

#[test]
fn windowed_tables_are_joined_by_key_and_window() {
    let count = |input| {
        format!(
            "{input}s: {{type: aggregate, inputs: [{input}], window: {{tumbling: 10ms}}, grace: 0s, fields: {{n: count}}}}"
        )
    };
    let mut job = Timed::new(&format!(
        "{}, {}, z: {{type: join, inputs: [as, bs], value: [left.n, right.n]}}",
        count("a"),
        count("b")
    ));
    assert_eq!(job.send("a", 1, "k", 0).send("a", 11, "k", 0).send("b", 2, "k", 0).take(), ["k 0/10 [1,1]"]);
    assert_eq!(job.advance(10).keys("z"), ["k@10/20"]);

    let mut job = Timed::new(&format!("{}, z: {{type: join, inputs: [as, t], value: [left.n, right]}}", count("a")));
    assert_eq!(
        job.send("a", 1, "k", 0).send("a", 11, "k", 0).send("t", 99, "k", "x").take(),
        ["k 0/10 [1,x]", "k 10/20 [1,x]"]
    );
}

const COUNTS: &str = "as: {type: aggregate, inputs: [a], window: {tumbling: 10ms}, grace: 0s, fields: {n: count}}";

#[test]
fn a_closed_window_that_is_joined_with_a_plain_table_still_moves_between_groups() {
    let mut job = Timed::new(&format!(
        "{COUNTS}, j: {{type: join, inputs: [as, t], value: {{n: left.n, team: right}}}},
         z: {{type: aggregate, inputs: [j], by: value.team, fields: {{n: {{sum: value.n}}}}}}"
    ));
    assert_eq!(job.send("t", 0, "k", "red").send("a", 1, "k", 0).advance(100).take(), ["red {n:1}"]);
    assert_eq!(job.send("t", 101, "k", "blue").take(), ["red null", "blue {n:1}"]);
}

#[test]
fn mistakes_in_a_join_are_named() {
    for (options, why) in [
        ("inputs: [a]", "a join has two"),
        ("inputs: [a, b]", "needs within"),
        ("inputs: [a, b], within: {before: 0s, after: 1s}", "needs a grace"),
        ("inputs: [a, b], as_of: event", "as_of means nothing"),
        ("inputs: [a, t]", "needs as_of"),
        ("inputs: [a, t], as_of: event, how: outer", "inner or left"),
        ("inputs: [a, t], as_of: latest, history: 1h", "history means nothing"),
        ("inputs: [t, a]", "the stream first"),
        ("inputs: [s, t], via: left, how: outer", "inner or left"),
        ("inputs: [s, t], via: right", "unknown variable"),
        ("inputs: [s, t], value: value.n", "unknown variable"),
        ("inputs: [s, t], value: event.id", "unknown variable"),
    ] {
        let refusal = Timed::refusal(&format!("z: {{type: join, {options}}}"));
        assert!(refusal.contains(why), "{options}: {refusal}");
    }
}
