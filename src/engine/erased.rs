//! Steps' logic behind object-safe traits, with facts as bytes.

use crate::api::{Context, Error, Forward, Incoming, Keyed, Processor, Query, Result, Router, Sent, Stored};
use crate::record::Event;
use crate::record::{Reason, Time, Unfit};
use crate::state;

/// Which of a key's descriptions is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Look<'a> {
    View(&'a Query),
    ListItem(&'a Query),
}

/// [`Processor`], without its associated types.
pub(crate) trait AnyProcessor: Send + Sync {
    fn format(&self) -> u8;
    fn is_ordered(&self) -> bool;
    /// The value in the present format, if it had to be migrated and could be.
    fn migrated(&self, name: &str, value: &[u8]) -> Result<Option<Vec<u8>>>;
    fn ports(&self) -> &'static [&'static str];
    fn select(&self, incoming: &Incoming) -> Result<Vec<Keyed<Vec<u8>>>, Unfit>;
    fn rejected(&self, event: &Event, reason: Reason) -> Option<Keyed<Vec<u8>>>;
    fn process(&self, fact: &[u8], ctx: &mut Context) -> Result<()>;
    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()>;
    fn uses_event_time(&self) -> bool;
    fn on_event_timer(&self, name: &str, ctx: &mut Context) -> Result<()>;
    fn earliest_result(&self, time: Time) -> Option<Time>;
    fn earliest_timer_result(&self, at: Time) -> Option<Time>;
    fn on_start(&self, ctx: &mut Context) -> Result<()>;
    fn settings(&self) -> Option<String>;
    fn view(&self, look: Look, ctx: &mut Context) -> Result<Option<serde_json::Value>>;
}

fn erase<P: Processor>(keyed: Keyed<P::Fact>) -> Result<Keyed<Vec<u8>>, Unfit> {
    let Keyed { key, fact, idempotent, with_record } = keyed;
    let fact = state::encode(P::FORMAT, &fact).map_err(|why| Unfit::malformed(format!("its fact {why}")))?;
    Ok(Keyed { key, fact, idempotent, with_record })
}

impl<P: Processor> AnyProcessor for P {
    fn format(&self) -> u8 {
        P::FORMAT
    }

    fn is_ordered(&self) -> bool {
        P::ORDERED || Processor::uses_event_time(self)
    }

    fn migrated(&self, name: &str, value: &[u8]) -> Result<Option<Vec<u8>>> {
        Stored::migrated(value, P::FORMAT, |value| self.migrate_field(name, value))
    }

    fn ports(&self) -> &'static [&'static str] {
        P::PORTS
    }

    fn select(&self, incoming: &Incoming) -> Result<Vec<Keyed<Vec<u8>>>, Unfit> {
        self.select_record(incoming)?.into_iter().map(erase::<P>).collect()
    }

    fn rejected(&self, event: &Event, reason: Reason) -> Option<Keyed<Vec<u8>>> {
        erase::<P>(Processor::rejected(self, event, reason)?).ok()
    }

    fn process(&self, fact: &[u8], ctx: &mut Context) -> Result<()> {
        let migrated = Stored::migrated(fact, P::FORMAT, |fact| self.migrate_fact(fact))?;
        let fact = state::decode(P::FORMAT, migrated.as_deref().unwrap_or(fact))
            .map_err(|why| Error::new(format!("a fact {why}")))?;
        Processor::process(self, fact, ctx)
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Processor::on_timer(self, name, ctx)
    }

    fn uses_event_time(&self) -> bool {
        Processor::uses_event_time(self)
    }

    fn on_event_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Processor::on_event_timer(self, name, ctx)
    }

    fn earliest_result(&self, time: Time) -> Option<Time> {
        Processor::earliest_result(self, time)
    }

    fn earliest_timer_result(&self, at: Time) -> Option<Time> {
        Processor::earliest_timer_result(self, at)
    }

    fn on_start(&self, ctx: &mut Context) -> Result<()> {
        Processor::on_start(self, ctx)
    }

    fn settings(&self) -> Option<String> {
        Processor::settings(self)
    }

    fn view(&self, look: Look, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        match look {
            Look::View(query) => Processor::view(self, query, ctx),
            Look::ListItem(filter) => self.list_item(filter, ctx),
        }
    }
}

type Route = dyn Fn(&Event) -> Option<usize> + Send + Sync;
type Apply = dyn Fn(&Incoming) -> Result<Vec<(usize, Sent)>, Unfit> + Send + Sync;

/// A [`Router`] or a [`Transform`](crate::api::Transform), without its associated types.
pub(crate) enum Stateless {
    Router(Box<Route>),
    Transform(Box<Apply>),
}

impl Stateless {
    pub fn router(router: impl Router) -> Self {
        Self::Router(Box::new(move |event| router.route(event)))
    }

    pub fn transform(
        ports: Vec<String>,
        apply: impl Fn(&Incoming, &mut Forward) -> Result<(), Unfit> + Send + Sync + 'static,
    ) -> Self {
        Self::Transform(Box::new(move |incoming| {
            let mut out = Forward::new(&ports);
            apply(incoming, &mut out).map(|()| out.sent)
        }))
    }
}
