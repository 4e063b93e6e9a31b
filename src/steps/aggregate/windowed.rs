//! An aggregate by window. A key has a field for each open window, and an event timer of that name closes it.

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark::{
    Context, Error, Incoming, Keyed, Processor, Query, Range, Result, Row, Setup, Span, Time, Undo, Unfit, Value,
};

use super::super::reader::{in_window, place};
use super::super::time::{Reached, sortable, time_of};
use super::super::{OUT, made_by_its_step};
use super::group::Group;
use super::{Fold, Kind, Origin, Update, Windows, fixed};

/// What the field of each window begins with.
const WINDOW: &str = "w";

/// How many windows a look-up lists by default, and at most.
const LISTED: (usize, usize) = (100, 1_000);

pub(super) struct Windowed<F> {
    pub origin: Origin,
    pub fold: Arc<F>,
    pub windows: Windows,
    pub place: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Window<S> {
    pub key: Value,
    pub span: Span,
    pub group: Group<S>,
    /// How many times it has been stored.
    pub revision: usize,
}

impl<S: Default> Window<S> {
    pub fn new(key: &Value, span: Span) -> Self {
        Self { key: key.clone(), span, group: Group::default(), revision: 0 }
    }
}

pub(super) fn field(start: i64) -> CompactString {
    CompactString::const_new(WINDOW) + &sortable(start)
}

/// The fields of the windows that start from one time to another.
pub(super) fn starting(first: i64, last: i64) -> Range {
    Range::all().from(&field(first)).through(&field(last))
}

/// The outer error ends the call. The inner one makes the record a dead letter, and comes before anything is changed.
pub(super) type Outcome<T = ()> = Result<Result<T, Unfit>>;

impl<F: Fold> Windowed<F> {
    /// Stores a window that is new or has changed, and writes that update.
    pub fn store(&self, mut window: Window<F::State>, update: &Update, ctx: &mut Context) -> Result<()> {
        let field = field(window.span.start);
        if window.revision == 0 {
            ctx.set_event_timer(&field, self.windows.closes_at(window.span));
        }
        window.revision += 1;
        if !self.windows.is_final && window.group.size > 0 {
            let row = self.row(&window, self.result(&window), ctx);
            ctx.emit_row(OUT, row.numbered(update.cause(), window.revision), false);
        }
        ctx.put(&field, &window)
    }

    /// Removes a window that has not closed, and writes its deletion.
    pub fn remove(&self, window: &Window<F::State>, ctx: &mut Context) {
        ctx.cancel_event_timer(&field(window.span.start), self.windows.closes_at(window.span));
        ctx.delete(&field(window.span.start));
        if !self.windows.is_final {
            ctx.emit_row(OUT, self.row(window, Value::Null, ctx), false);
        }
    }

    fn result(&self, window: &Window<F::State>) -> Value {
        let Value::Map(own) = self.fold.result(&window.group.state) else { return Value::map(window.span.fields()) };
        let bounds = window.span.fields().into_iter().map(|(name, bound)| (Arc::from(name), bound));
        Value::map(bounds.chain(own.iter().map(|(name, value)| (name.clone(), value.clone()))))
    }

    fn row(&self, Window { key, span, .. }: &Window<F::State>, value: Value, ctx: &Context) -> Row {
        let row = in_window(Row::new(key.clone(), value), Some(*span)).with_time(self.windows.time(*span));
        row.placed(place(&self.place, &format!("{}@{span}", ctx.key())))
    }

    /// A sliding window that is only written when it closes is only worked out then.
    fn complete(&self, mut window: Window<F::State>, ctx: &Context) -> Outcome<Window<F::State>> {
        if !(self.windows.is_final && matches!(self.windows.kind, Kind::Sliding { .. })) {
            return Ok(Ok(window));
        }
        Ok(self.gather(window.span, ctx)?.map(|group| window.group = group).map(|()| window))
    }

    /// The first `limit` windows that reach into a span, and start after `after`.
    fn overlapping(
        &self,
        Span { start, end }: Span,
        after: i64,
        limit: usize,
        ctx: &Context,
    ) -> Result<Vec<Window<F::State>>> {
        let first = match self.windows.kind {
            Kind::Fixed { size, .. } => start - size.millis() + 1,
            Kind::Sliding { size } => start - size.millis(),
            Kind::Session { .. } => {
                let before = ctx.range::<Window<F::State>>(&starting(i64::MIN, start).reversed(), 1)?.pop();
                before.map(|(_, window)| window.span).filter(|span| span.end >= start).map_or(start, |span| span.start)
            }
        };
        let found = ctx.range(&starting(first.max(after.saturating_add(1)), end), limit)?;
        Ok(found.into_iter().map(|(_, window)| window).collect())
    }
}

impl<F: Fold> Processor for Windowed<F> {
    type Options = ();
    type Fact = Update;
    const PORTS: &'static [&'static str] = &[OUT];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        made_by_its_step()
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Update>>, Unfit> {
        if let Origin::Stream(_) = self.origin {
            let admitted = time_of(incoming).and_then(|time| self.windows.admits(time, Reached::with(incoming)));
            admitted.map_err(|why| why.of(&self.place))?;
        }
        self.origin.update(incoming).map(|(name, update)| vec![Keyed::new(name, update)])
    }

    fn process(&self, update: Update, ctx: &mut Context) -> Result<()> {
        let outcome = match (self.windows.admits(ctx.time(), Reached::at(ctx)), self.windows.kind) {
            // A row that leaves a closed window stays in its result.
            (Err(_), _) if update.input.is_none() => Ok(()),
            (Err(late), _) => Err(late),
            (Ok(()), Kind::Fixed { .. }) => self.update_fixed(&update, ctx)?,
            (Ok(()), Kind::Sliding { size }) => self.update_sliding(size.millis(), &update, ctx)?,
            (Ok(()), Kind::Session { gap }) => self.update_session(gap.millis(), &update, ctx)?,
        };
        if let Err(why) = outcome {
            ctx.dead_letter(why.of(&self.place));
        }
        Ok(())
    }

    fn uses_event_time(&self) -> bool {
        true
    }

    fn on_event_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        let Some(window) = ctx.get::<Window<F::State>>(name)?.filter(|_| name.starts_with(WINDOW)) else {
            return if name.starts_with(WINDOW) { Ok(()) } else { fixed::forget_rows(name, ctx) };
        };
        let (key, span) = (window.key.clone(), window.span);
        if Some(self.windows.closes_at(span)) > ctx.step_time() {
            // The grace has been made longer.
            ctx.set_event_timer(name, self.windows.closes_at(span));
            return Ok(());
        }
        match self.complete(window, ctx)? {
            Ok(window) if self.windows.is_final && window.group.size > 0 => {
                ctx.set_undo(Undo::Never);
                ctx.emit_row(OUT, self.row(&window, self.result(&window), ctx), false);
            }
            Ok(_) => {}
            Err(why) => ctx.dead_letter_row(Row::new(key, Value::map(span.fields())), why.of(&self.place)),
        }
        ctx.delete(name);
        match (self.windows.kind, &self.origin) {
            (Kind::Sliding { .. }, _) => Self::forget_before(span, ctx),
            (_, Origin::Regroup(_)) => fixed::forget_rows(&fixed::scope(span), ctx)?,
            (_, Origin::Stream(_)) => {}
        }
        Ok(())
    }

    fn earliest_result(&self, time: Time) -> Option<Time> {
        Some(self.windows.earliest_result(time))
    }

    fn earliest_timer_result(&self, at: Time) -> Option<Time> {
        self.windows.earliest_timer_result(at)
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        let (span, after, limit) = wanted(query).map_err(Error::new)?;
        let any = ctx.range::<Window<F::State>>(&Range::prefix(WINDOW), 1);
        let (mut found, Some((_, any))) = (self.overlapping(span, after, limit + 1, ctx)?, any?.pop()) else {
            return Ok(None);
        };
        let next = found.get(limit).map(|_| found[limit - 1].span.start.to_string());
        found.truncate(limit);
        // Each is tried before any that lacks state ends the call, so that they are fetched together.
        let found = Vec::from_iter(found.into_iter().map(|window| self.complete(window, ctx)));
        let found = found.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let show = |window: Window<F::State>| {
            let [start, end] = [window.span.start, window.span.end].map(|bound| Time::from_millis(bound).to_string());
            json!({"start": start, "end": end, "value": self.result(&window)})
        };
        let windows = Vec::from_iter(found.filter(|window| window.group.size > 0).map(show));
        Ok(Some(json!({"key": any.key, "windows": windows, "next": next})))
    }
}

/// The span, the start to go on after and the number of windows that a look-up asks for.
fn wanted(query: &Query) -> Result<(Span, i64, usize), String> {
    if query.keys().any(|name| !["from", "to", "after", "limit"].contains(&name.as_str())) {
        return Err("the parameters of windows are from, to, after and limit".into());
    }
    let time = |name: &str, default: i64| match query.get(name) {
        None => Ok(default),
        Some(text) => (text.parse().map(Time::from_millis).or_else(|_| text.parse()).map(Time::millis))
            .map_err(|why: String| format!("{name} is {why}, nor milliseconds")),
    };
    let limit = query.get("limit").map_or(Some(LISTED.0), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=LISTED.1).contains(limit));
    let limit = limit.ok_or_else(|| format!("limit must be a whole number from 1 to {}", LISTED.1))?;
    let span = Span { start: time("from", Time::MIN.millis())?, end: time("to", Time::MAX.millis())? };
    Ok((span, time("after", i64::MIN)?, limit))
}
