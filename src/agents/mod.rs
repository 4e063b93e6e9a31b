//! The first application: groups of agents, and the lanes that wake their consumers.
//!
//! It uses only what the crate exports. `make lint` shows that by building it as another program.

mod added;
pub(crate) mod commands;
#[cfg(test)]
mod copies;
pub(crate) mod groups;
pub(crate) mod lanes;
pub(crate) mod platform;
mod render;
mod roles;
mod routes;
mod summary;
mod values;

use tidemark::{Profile, Registry};

use self::platform::Kind;

pub(crate) fn register(registry: Registry) -> Registry {
    let groups = Profile::default()
        .options::<groups::Options>()
        .takes_frames()
        // Anyone can write a frame, with any time.
        .clock(|event| Kind::of(event).is_some_and(|kind| !matches!(kind, Kind::Frame | Kind::Request)))
        .notes(&["conflict", "outranked", "forgotten"])
        .route()
        .usual_field(groups::HEAD)
        .key_label("Group id");
    let lanes = Profile::default()
        .options::<lanes::Options>()
        .needed_port(lanes::DIGESTS, "entries count as disclosed that nobody sees")
        .latest_port(lanes::DIGESTS)
        .pending()
        .event_prefix("dev.tidemark.")
        .notes(&["held", "clamped", "forced", "refused", "suppressed", "duplicate", "released", "overdue", "forgotten"])
        .route()
        .usual_field(lanes::HEAD)
        .key_label("Lane")
        .list("held_wakes", Some("Held: no ack passes these until an operator repairs or skips them"))
        .list("entries", Some("Entries in the latest digest"))
        .list("ahead", Some("Actionable, beyond the page"))
        .list("consumed", Some("Consumed hashes"))
        // `held_wakes` says all that it does.
        .list("held", None);
    registry
        .processor::<groups::Groups>("groups")
        .profile("groups", groups)
        .processor::<lanes::Lanes>("lanes")
        .profile("lanes", lanes)
        .role("runner", |event| matches!(Kind::of(event), Some(Kind::Frame | Kind::Terminal)))
        .role("bridge", |event| matches!(Kind::of(event), Some(Kind::Request | Kind::Started | Kind::Completed)))
        // The processors check this one themselves, since it depends on what a request asks.
        .role(roles::OPERATOR, |_| false)
        // And the readers of outputs this one.
        .role(roles::PROCESSOR, |_| false)
        .frames(|event| Kind::of(event) == Some(Kind::Frame))
        .flag_words(["lane", "lanes"], ["entry", "entries"])
        .label("group", "groupid")
        .routes::<routes::Delivery>()
        .commands::<commands::Command>()
        .summary(|limit| Box::new(summary::Sections::new(limit)))
}
