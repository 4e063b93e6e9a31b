//! Sliding windows.
//!
//! A key's records are summed up in buckets of 1 ms, of 32 ms, of 32 times that and so on. Any window is the merge of a
//! few dozen buckets of each length, however many records it has.

use tidemark::{Context, Range, Reason, Result, Span, Unfit};

use super::super::time::sortable;
use super::group::Group;
use super::windowed::{Outcome, Window, Windowed, field, starting};
use super::{Fold, Update};

/// Each level's buckets are longer by this many bits.
const BITS: u32 = 5;

/// The most windows that one record updates.
const MAX_UPDATED: usize = 10_000;

fn levels(size: i64) -> std::ops::RangeInclusive<u32> {
    0..=size.max(1).ilog2() / BITS
}

fn bucket(level: u32, index: i64) -> String {
    format!("b{level:x}{}", sortable(index))
}

/// The buckets that have a time in them.
fn buckets(time: i64, size: i64) -> impl Iterator<Item = String> {
    levels(size).map(move |level| bucket(level, time >> (level * BITS)))
}

/// The ranges of buckets that make up a window, in order of time.
fn cover(span: Span) -> Vec<Range> {
    let range =
        |level, from, to| (from < to).then(|| Range::all().from(&bucket(level, from)).before(&bucket(level, to)));
    let (mut rising, mut falling, mut from, mut to) = (Vec::new(), Vec::new(), span.start, span.end + 1);
    for level in levels(span.end - span.start) {
        let inner = (((from - 1) >> BITS) + 1, to >> BITS);
        if inner.0 >= inner.1 || level == *levels(span.end - span.start).end() {
            rising.extend(range(level, from, to));
            break;
        }
        rising.extend(range(level, from, inner.0 << BITS));
        falling.extend(range(level, inner.1 << BITS, to));
        (from, to) = inner;
    }
    rising.into_iter().chain(falling.into_iter().rev()).collect()
}

impl<F: Fold> Windowed<F> {
    /// What the records so far in a window come to.
    pub(super) fn gather(&self, span: Span, ctx: &Context) -> Outcome<Group<F::State>> {
        // Each range is asked for before any that is missing ends the call, so that they are fetched together.
        let pages = Vec::from_iter(cover(span).iter().map(|range| ctx.range::<Group<F::State>>(range, 2 << BITS)));
        let mut parts = pages.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let mut whole = Group::default();
        Ok(parts.try_for_each(|(_, part)| whole.merge(&*self.fold, part)).map(|()| whole))
    }

    /// Frees the buckets that no window needs once this one has closed, and with it all that began earlier.
    pub(super) fn forget_before(span: Span, ctx: &mut Context) {
        buckets(span.start - 1, span.end - span.start).for_each(|name| ctx.delete(&name));
    }

    /// The window after a record is stored while it is still empty, so that later records find it.
    pub(super) fn update_sliding(&self, size: i64, update: &Update, ctx: &mut Context) -> Outcome {
        let time = ctx.time().millis();
        let spans = [time - size, time + 1].map(|start| Span { start, end: start + size });
        ctx.need(buckets(time, size).chain(spans.map(|span| field(span.start).into())))?;
        let mut windows = Vec::new();
        if !self.windows.is_final {
            let found = ctx.range::<Window<F::State>>(&starting(time - size, time), MAX_UPDATED + 1)?;
            if found.len() > MAX_UPDATED {
                let why = format!("it would update over {MAX_UPDATED} sliding windows; emit: final has no such limit");
                return Ok(Err(Unfit::new(Reason::Limit, why)));
            }
            windows.extend(found.into_iter().map(|(_, window)| window));
        }
        for span in spans {
            if ctx.get::<()>(&field(span.start))?.is_none() {
                let group = if self.windows.is_final { Ok(Group::default()) } else { self.gather(span, ctx)? };
                match group {
                    Ok(group) => windows.push(Window { group, ..Window::new(&update.key, span) }),
                    Err(why) => return Ok(Err(why)),
                }
            }
        }
        windows.sort_by_key(|window| window.span);

        let read = |name: String| ctx.get::<Group<F::State>>(&name).map(|group| (name, group.unwrap_or_default()));
        let mut own = buckets(time, size).map(read).collect::<Result<Vec<_>>>()?;
        let has_it = |window: &&mut Window<F::State>| !self.windows.is_final && window.span.start <= time;
        let groups = windows.iter_mut().filter(has_it).map(|window| &mut window.group);
        let mut groups = groups.chain(own.iter_mut().map(|(_, group)| group));
        if let Err(why) = groups.try_for_each(|group| group.change(&*self.fold, None, update.input.as_ref())) {
            return Ok(Err(why));
        }
        own.iter().try_for_each(|(name, group)| ctx.put(name, group))?;
        windows.into_iter().try_for_each(|window| self.store(window, update, ctx)).map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_covered_by_one_bucket_of_each_time_in_it_and_none_of_any_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [1, 30, 31, 32, 33, 1_023, 1_024, 4_000, 300_000] {
            for start in (0..50).map(|_| fastrand::Rng::with_seed(random.u64(..)).i64(-2_000..2_000)).chain([0, 1_024])
            {
                let ranges = cover(Span { start, end: start + size });
                for time in [start - 1, start, start + size / 3, start + size, start + size + 1] {
                    let found = buckets(time, size).filter(|name| ranges.iter().any(|range| range.contains(name)));
                    assert_eq!(
                        found.count(),
                        usize::from((start..=start + size).contains(&time)),
                        "{size} {start} {time}"
                    );
                }
            }
        }
    }
}
