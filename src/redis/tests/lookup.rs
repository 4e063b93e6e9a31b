//! Look-ups, on a real Redis.

use super::{Server, field};
use crate::redis::Lookup;
use crate::runtime::{Epoch, Lineage, Store};
use crate::{Context, Event, Keyed, Processor, Query, Registry, Result, Setup, Unfit, Verdict, topology};

/// Describes any key by the generation, after reading a field if the query asks.
struct Generational;

impl Processor for Generational {
    type Options = ();
    type Fact = ();
    const PORTS: &'static [&'static str] = &[];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, _: &Event, _: &Verdict) -> Result<Option<Keyed<()>>, Unfit> {
        Ok(None)
    }

    fn process(&self, (): (), _: &mut Context) -> Result<()> {
        Ok(())
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        ctx.need(query.keys())?;
        Ok(Some(ctx.generation().into()))
    }
}

#[tokio::test]
async fn a_view_sees_the_generation_of_its_shard() {
    let (server, lineage) = (Server::start().await, Lineage { generation: 3, ..Lineage::default() });
    let fence = server.redis.claim(&server.shard, None, Epoch(1), &lineage).await.unwrap().fence;
    server.apply(fence, &[field("k", "f", Some("v"))], 5).await.unwrap();
    let topology = "{application: app, partitions: 1, dead_letter: d, sources: {s: {topic: s}}, \
        processors: {p: {type: generational, inputs: [s]}}}";
    let registry = Registry::default().processor::<Generational>("generational");
    let (plan, lookup) = (topology::from_text(topology, &registry).unwrap(), Lookup(server.redis.clone()));
    for query in [Query::new(), [("f".into(), String::new())].into()] {
        assert_eq!(lookup.view(&plan, 0, "k", &query).await.unwrap(), Some(3.into()));
    }
}
