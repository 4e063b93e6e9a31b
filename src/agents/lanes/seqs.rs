//! An ordered set of seqs in a key's state, whose operations cost the same however large it is.
//!
//! It is a tree of three levels. A leaf lists its members among 256 seqs, a branch its leaves that are not empty
//! among 256, and the root its branches. A node's field follows from a seq, so a change takes one fetch.

use std::collections::BTreeMap;

use super::events::Seq;
use tidemark::{Context, Result};

const BITS: u32 = 8;
const ROOT: u32 = 2;

/// A set, by the prefix of its fields.
#[derive(Clone, Copy)]
pub(super) struct SeqSet(pub &'static str);

fn parent(level: u32, child: u64) -> u64 {
    if level == ROOT { 0 } else { child >> BITS }
}

impl SeqSet {
    fn field(self, level: u32, node: u64) -> String {
        [self.0, [".0.", ".1.", ".2."][level as usize], itoa::Buffer::new().format(node)].concat()
    }

    /// The fields that a change at `seq` may read.
    pub fn path(self, seq: Seq) -> impl Iterator<Item = String> {
        (0..=ROOT).map(move |level| self.field(level, parent(level, seq.0 >> (BITS * level))))
    }

    pub fn insert(self, ctx: &mut Context, seqs: &[Seq]) -> Result<()> {
        self.change(ctx, seqs, true)
    }

    pub fn remove(self, ctx: &mut Context, seqs: &[Seq]) -> Result<()> {
        self.change(ctx, seqs, false)
    }

    fn change(self, ctx: &mut Context, seqs: &[Seq], insert: bool) -> Result<()> {
        ctx.need(seqs.chunk_by(|a, b| a.0 >> BITS == b.0 >> BITS).flat_map(|leaf| self.path(leaf[0])))?;
        let mut changed: Vec<u64> = seqs.iter().map(|seq| seq.0).collect();
        for level in 0..=ROOT {
            let mut nodes: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
            for child in changed.drain(..) {
                nodes.entry(parent(level, child)).or_default().push(child);
            }
            for (node, children) in nodes {
                let field = self.field(level, node);
                let mut members: Vec<u64> = ctx.get(&field)?.unwrap_or_default();
                let was_empty = members.is_empty();
                for child in children {
                    match members.binary_search(&child) {
                        Err(at) if insert => members.insert(at, child),
                        Ok(at) if !insert => drop(members.remove(at)),
                        _ => {}
                    }
                }
                if was_empty != members.is_empty() {
                    changed.push(node);
                }
                if members.is_empty() { ctx.delete(&field) } else { ctx.put(&field, &members)? }
            }
        }
        Ok(())
    }

    /// The lowest `count` members above `after`.
    pub fn lowest(self, ctx: &Context, after: Seq, count: usize) -> Result<Vec<Seq>> {
        let mut found = Vec::new();
        if count > 0 {
            ctx.need(self.path(after.next()))?;
            self.gather(ctx, ROOT, &[0], after.next(), count, &mut found)?;
        }
        Ok(found)
    }

    fn gather(
        self,
        ctx: &Context,
        level: u32,
        nodes: &[u64],
        from: Seq,
        count: usize,
        found: &mut Vec<Seq>,
    ) -> Result<()> {
        for (index, node) in nodes.iter().enumerate() {
            let wanted = count - found.len();
            if wanted == 0 {
                break;
            }
            // Two nodes are enough where the set is dense. Where it is sparse, each further one gives at least one.
            if index == 2 {
                ctx.need(nodes[index..].iter().take(wanted).map(|node| self.field(level, *node)))?;
            }
            let members: Vec<u64> = ctx.get(&self.field(level, *node))?.unwrap_or_default();
            let members = &members[members.partition_point(|member| *member < from.0 >> (BITS * level))..];
            match level {
                0 => found.extend(members.iter().take(wanted).copied().map(Seq)),
                _ => self.gather(ctx, level - 1, members, from, count, found)?,
            }
        }
        Ok(())
    }
}
