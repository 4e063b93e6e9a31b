//! How long a group is kept.

use super::*;

#[test]
fn a_group_is_freed_thirty_days_after_its_last_change() {
    let mut job = Job::new("none");
    job.feed([started(json!({"expected": 1})), success("a"), success("b").at(10 * DAY)]);
    assert!(job.advance(40 * DAY - 1).view("g", &[]).is_some());
    job.advance(40 * DAY).shows(json!({"revision": 3}));
    assert_eq!(job.driver.stored(job.groups()), 0);
}

#[test]
fn frames_rejections_and_repeats_do_not_extend_retention() {
    let mut job = Job::new("require");
    job.feed([success("a").signed(), frame("b").at(20 * DAY), failure("a").at(20 * DAY)]);
    job.feed([success("a").at(20 * DAY).signed()]).advance(30 * DAY);
    assert_eq!(job.driver.stored(job.groups()), 0);
}

#[test]
fn a_group_of_only_frames_and_rejections_is_freed_after_a_day() {
    let mut job = Job::new("require");
    job.feed([frame("a"), failure("a").at(DAY - 1)]);
    assert!(job.advance(DAY - 1).view("g", &[]).is_some());
    job.advance(DAY).shows(json!({"status": "open"}));
    assert_eq!(job.driver.stored(job.groups()), 0);
}

#[test]
fn a_started_group_that_is_still_open_expires_once_and_is_freed_later() {
    let mut job = Job::with_options("none", "retention: 1h");
    job.feed([frame("a").at(9 * DAY), started(json!({"expected": 2}))]).advance(3_599).shows(json!({"status": "open"}));
    job.advance(3_600).shows(json!({"reason": "expired", "revision": 3}));
    assert_eq!(job.column("wakes", "class"), json!(["actionable"]));
    assert!(job.view("g", &[]).is_some());
    job.advance(7_200).shows(json!({"revision": 3}));
    assert_eq!(job.driver.stored(job.groups()), 0);
}

#[test]
fn a_deadline_within_retention_wins_however_late_the_clock_is_read() {
    let mut job = Job::new("none");
    job.feed([started(json!({"deadline_utc": time(35 * DAY).to_string()})), success("a").at(10 * DAY)]);
    job.advance(900 * DAY).shows(json!({"reason": "deadline"}));
}

#[test]
fn a_frame_from_the_future_does_not_keep_a_cancelled_group() {
    let mut job = Job::new("require");
    job.feed([frame("a").at(99 * DAY), completed("cancelled", 0).signed()]).advance(DAY);
    assert_eq!(job.driver.stored(job.groups()), 0);
}
