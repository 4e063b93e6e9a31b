//! Processors and routers behind object-safe traits, with facts as bytes.

use crate::api::{Context, Error, Keyed, Processor, Query, Result, Router, Stored};
use crate::record::Event;
use crate::record::{Reason, Unfit};
use crate::state;
use crate::trust::Verdict;

/// [`Processor`], without its associated types.
pub(crate) trait AnyProcessor: Send + Sync {
    fn format(&self) -> u8;
    fn is_ordered(&self) -> bool;
    /// The value in the present format, if it had to be migrated and could be.
    fn migrated(&self, name: &str, value: &[u8]) -> Result<Option<Vec<u8>>>;
    fn ports(&self) -> &'static [&'static str];
    fn select(&self, event: &Event, verdict: &Verdict) -> Result<Option<Keyed<Vec<u8>>>, Unfit>;
    fn rejected(&self, event: &Event, reason: Reason) -> Option<Keyed<Vec<u8>>>;
    fn process(&self, fact: &[u8], ctx: &mut Context) -> Result<()>;
    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()>;
    fn on_start(&self, ctx: &mut Context) -> Result<()>;
    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>>;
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
        P::ORDERED
    }

    fn migrated(&self, name: &str, value: &[u8]) -> Result<Option<Vec<u8>>> {
        Stored::migrated(value, P::FORMAT, |value| self.migrate_field(name, value))
    }

    fn ports(&self) -> &'static [&'static str] {
        P::PORTS
    }

    fn select(&self, event: &Event, verdict: &Verdict) -> Result<Option<Keyed<Vec<u8>>>, Unfit> {
        Processor::select(self, event, verdict)?.map(erase::<P>).transpose()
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

    fn on_start(&self, ctx: &mut Context) -> Result<()> {
        Processor::on_start(self, ctx)
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        Processor::view(self, query, ctx)
    }
}

/// [`Router`], without its associated types.
pub(crate) trait AnyRouter: Send + Sync {
    fn ports(&self) -> Vec<String>;
    fn route(&self, event: &Event) -> Option<usize>;
}

impl<R: Router> AnyRouter for R {
    fn ports(&self) -> Vec<String> {
        Router::ports(self)
    }

    fn route(&self, event: &Event) -> Option<usize> {
        Router::route(self, event)
    }
}
