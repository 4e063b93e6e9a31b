//! The first application: groups of agents, and the lanes that wake their consumers.
//!
//! It uses only what the crate exports. `make lint` shows that by building it as another program.

pub(crate) mod commands;
#[cfg(test)]
mod copies;
pub(crate) mod groups;
pub(crate) mod lanes;
pub(crate) mod platform;
mod summary;

use tidemark::{Profile, Registry};

use self::platform::Kind;

pub(crate) fn register(registry: Registry) -> Registry {
    let groups = Profile::default()
        .options::<groups::Options>()
        .takes_frames()
        // Anyone can write a frame, with any time.
        .clock(|event| Kind::of(event).is_some_and(|kind| kind != Kind::Frame))
        .notes(&["conflict", "outranked"])
        .route()
        .key_label("Group id");
    let lanes = Profile::default()
        .options::<lanes::Options>()
        .needed_port(lanes::DIGESTS, "entries count as disclosed that nobody sees")
        .event_prefix("dev.tidemark.")
        .notes(&["held", "clamped", "forced", "refused", "suppressed", "duplicate", "released"])
        .route()
        .key_label("Lane")
        .list("held_wakes", Some("Held"))
        .list("entries", Some("Entries in the latest digest"))
        .list("consumed", Some("Consumed hashes"))
        // `held_wakes` says all that it does.
        .list("held", None);
    registry
        .processor::<groups::Groups>("groups")
        .profile("groups", groups)
        .processor::<lanes::Lanes>("lanes")
        .profile("lanes", lanes)
        .role("runner", |event| matches!(Kind::of(event), Some(Kind::Frame | Kind::Terminal)))
        .role("bridge", |event| matches!(Kind::of(event), Some(Kind::Started | Kind::Completed)))
        // A lane checks this one itself, since it depends on what a request asks.
        .role("operator", |_| false)
        .frames(|event| Kind::of(event) == Some(Kind::Frame))
        .flag_words(["lane", "lanes"], ["entry", "entries"])
        .label("group", "groupid")
        .commands::<commands::Command>()
        .summary(|limit| Box::new(summary::Sections::new(limit)))
}
