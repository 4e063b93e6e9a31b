use super::*;

fn forget(upto: u64, force: bool) -> Value {
    json!({"upto": upto, "digest": 1, "force": force.then(|| json!({"reason": "retired"}))})
}

fn is_there(rig: &Rig) -> bool {
    rig.driver.view(0, "ops", &Default::default()).unwrap().is_some()
}

#[test]
fn a_forgotten_lane_keeps_nothing_but_its_numbers() {
    let mut rig = Rig::new("ahead: 5");
    (0..2_500).for_each(|id| rig.wake(json!({"id": id.to_string(), "hash": "h"})));
    rig.soft();
    (0..12).for_each(|_| _ = rig.ack(json!({"upto": 1_200})));
    rig.operator("forget", forget(2_501, true));
    rig.wait(Period::seconds(0));
    let skipped =
        rig.all("alarms").into_iter().filter(|it| it["kind"] == "forced").flat_map(|it| it["seqs"].as_array().cloned());
    assert_eq!(Vec::from_iter(skipped.flatten()), Vec::from_iter(1_201..=2_501));
    assert!(rig.last("alarms")["detail"].as_str().unwrap().ends_with("key operator-1: retired"));
    assert_eq!((is_there(&rig), rig.driver.flag(0, "ops"), rig.driver.pending(0, "ops")), (false, None, None));
    let last = rig.last("digests");
    assert_eq!(json!([last["entries"], last["held"], last["more"]]), json!([[], [], 0]));
    rig.wait(Period::days(100));
    assert_eq!(rig.driver.stored(0), 1, "its head");

    rig.wake(json!({"id": "0", "hash": "h"}));
    let next = rig.last("digests");
    assert_eq!(
        (seqs(&next["entries"]), next["revision"].as_u64()),
        (vec![2_502], last["revision"].as_u64().map(|it| it + 1))
    );
    assert!(is_there(&rig));
}

#[test]
fn a_forget_needs_an_operator_and_force_and_a_copy_of_it_finds_nothing_new() {
    let mut rig = Rig::new("");
    rig.sound(2);
    rig.send("forget", forget(2, true), Some("runner-1"));
    rig.operator("forget", forget(2, false));
    rig.operator("forget", forget(1, true));
    rig.operator("forget", with(forget(2, true), json!({"lane": "nobody"})));
    assert_eq!((rig.alarm_kinds(), rig.all("watermarks").len()), (vec!["refused".to_owned(); 4], 0));
    rig.ack(json!({"upto": 2}));
    rig.operator("forget", forget(2, false));
    assert_eq!((is_there(&rig), rig.alarm_kinds().len()), (false, 4));
    rig.sound(1);
    rig.operator("forget", forget(2, true));
    assert_eq!(seqs(&rig.view(&[])["entries"]), [3]);

    let mut reset = Rig::after_resets(1, 0);
    reset.sound(2);
    reset.operator("forget", forget(2, true));
    assert!(is_there(&reset), "it cites a digest from before the reset");
}

#[test]
fn a_forget_ends_an_import_that_was_cut_short() {
    let mut rig = Rig::new("");
    let part = json!({"import": "i", "part": 1, "parts": 2, "consumed_seq": 4, "observed_seq": 7, "consumed": [], "entries": [{}]});
    rig.operator("import", part);
    rig.operator("forget", forget(7, true));
    assert_eq!((is_there(&rig), &rig.last("watermarks")["skipped"]), (false, &json!([5, 6, 7])));
}
