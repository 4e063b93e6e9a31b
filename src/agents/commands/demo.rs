//! `tidemark demo`: a forged result loses, and a held entry stops an ack.

use tidemark::command::Demo;

pub(super) const DEMO: Demo = Demo {
    story: STORY,
    topology: ("try.yaml", include_str!("../../../topologies/try.yaml")),
    keys: ("try.keys.json", include_str!("../../../topologies/try.keys.json")),
    records: ("demo.jsonl", include_str!("../../../topologies/demo.jsonl")),
};

const STORY: &str = "\
Three agents work on the group nightly-42. Before two of them report, someone forges a failure
for each: one unsigned, one under a copied signature. Meanwhile the lane ops gets three wakes.
The second says to act but not where, and the lane's consumer acks all three without looking.

";
