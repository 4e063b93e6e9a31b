//! The commands that need no servers: `render`, `audit` over record lines, and a dry `import`.

use super::*;

#[test]
fn render_shows_the_held_and_offers_no_ack_over_them() {
    for format in ["text", "markdown"] {
        let page = output(tidemark(&["render", "--last", "--format", format]), replay("held-entry")).ok();
        assert!(
            page.contains("HELD@68 claim disk") && page.contains("INFO@69") && !page.contains("tidemark ack"),
            "{page}"
        );
    }
    let pages = output(tidemark(&["render", "--lane", "ops"]), replay("released")).ok();
    assert!(pages.contains("CLAIM@68 claim disk (unverified) at path runbooks/disk.md"));
    assert!(pages.lines().any(|line| line == "tidemark ack --lane ops --upto 69 --digest 71"));
}

#[test]
fn a_line_that_cannot_be_read_is_named_and_the_rest_still_count() {
    let lines = replay("held-entry");
    let broken = format!("nonsense\n{}", lines.replacen(r#""revision":1,"#, "", 1));
    for (command, rest) in [("render", "HELD@68"), ("audit", "digests: 69")] {
        let Output { code, stdout, stderr } = output(tidemark(&[command]), &broken);
        assert!(code == 1 && stdout.contains(rest), "{stdout}");
        assert!(
            stderr.contains("stdin:1: ") && stderr.contains("stdin:2: ") && stderr.contains("revision"),
            "{stderr}"
        );
    }
}

#[test]
fn audit_lists_forced_skips_and_fails_on_one_that_is_hidden() {
    let lines = replay("forced");
    let report = output(tidemark(&["audit"]), &lines).ok();
    assert!(report.starts_with("forced: lane ops, seq 63: ") && report.contains("source retired"), "{report}");

    let audit = output(tidemark(&["audit", "--format", "json"]), lines.replace(r#""skipped":[63]"#, r#""skipped":[]"#));
    let violation = &audit.json()["violations"][0];
    assert_eq!(
        json!([audit.code, violation["lane"], violation["seq"], violation["rule"]]),
        json!([1, "ops", 63, "stepped_over"])
    );
}

#[test]
fn a_dry_import_reports_the_sweep_without_a_topology() {
    let mut command = tidemark(&[]);
    command.args(import_args());
    let report = output(command, "").json();
    let swept = json!([
        {"seq": 12, "disposition": "requeued", "new_seq": 70},
        {"seq": 21, "disposition": "requeued", "new_seq": 71},
        {"seq": 63, "disposition": "superseded"},
    ]);
    assert_eq!((&report["swept"], &report["applied"]), (&swept, &json!(false)));
}

#[test]
fn bad_usage_is_refused_before_anything_is_sent() {
    for (line, cause) in [
        ("ack --lane ops --upto 1 --force", "--reason"),
        ("ack --lane ops --upto 1 --force --reason=", "give a reason"),
        ("ack --upto 1", "--lane"),
        ("ack --lane ops --upto 1 --topic digests", "no source"),
        ("ack --lane ops --upto 1 --processor groups", "--processor"),
        ("release --lane ops --seq 1 --locator disk.md", "JSON object"),
        ("digest --lane-hex ff", "UTF-8"),
    ] {
        let mut command = tidemark(&line.split(' ').collect::<Vec<_>>());
        command.args(["-t", &path("require.yaml")]);
        let Output { code, stderr, .. } = output(command, "");
        assert!(code == 2 && stderr.contains(cause), "{line}: {code} {stderr}");
    }
}
