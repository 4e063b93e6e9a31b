//! What each query must give, worked out plainly from the events.

use std::collections::{BTreeMap, BTreeSet};

use nexmark::event::{Auction, Bid, Event, Person};
use serde_json::{Value, json};

pub fn of(query: &str, events: &[Event]) -> Vec<Value> {
    let bids = || events.iter().filter_map(|event| if let Event::Bid(bid) = event { Some(bid) } else { None });
    let auctions = || events.iter().filter_map(|event| if let Event::Auction(it) = event { Some(it) } else { None });
    let persons = || events.iter().filter_map(|event| if let Event::Person(it) = event { Some(it) } else { None });
    match query {
        "q2" => bids()
            .filter(|bid| bid.auction % 123 == 0)
            .map(|bid| json!({"auction": bid.auction, "price": bid.price}))
            .collect(),
        "q3" => local_sellers(persons(), auctions()),
        "q5" => hot_items(bids()),
        "q8" => new_sellers(persons(), auctions()),
        _ => sessions(bids()),
    }
}

fn local_sellers<'a>(
    persons: impl Iterator<Item = &'a Person>,
    auctions: impl Iterator<Item = &'a Auction>,
) -> Vec<Value> {
    let local =
        BTreeMap::from_iter(persons.filter(|it| ["or", "id", "ca"].contains(&&*it.state)).map(|it| (it.id, it)));
    let pairs = auctions.filter(|it| it.category == 10).filter_map(|it| Some((local.get(&it.seller)?, it.id)));
    pairs
        .map(|(it, auction)| json!({"name": it.name, "city": it.city, "state": it.state, "auction": auction}))
        .collect()
}

fn hot_items<'a>(bids: impl Iterator<Item = &'a Bid>) -> Vec<Value> {
    let (mut counts, mut best) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, (u64, usize)>::new());
    for bid in bids {
        (0..5).for_each(|back| *counts.entry(((bid.date_time / 2_000 - back) * 2_000, bid.auction)).or_default() += 1);
    }
    for ((start, auction), count) in counts {
        let top = best.entry(start).or_default();
        *top = (count, auction).max(*top);
    }
    best.into_iter().map(|(start, (bids, auction))| json!({"start": start, "auction": auction, "bids": bids})).collect()
}

fn new_sellers<'a>(
    persons: impl Iterator<Item = &'a Person>,
    auctions: impl Iterator<Item = &'a Auction>,
) -> Vec<Value> {
    let opened = BTreeSet::from_iter(auctions.map(|auction| (auction.seller, auction.date_time / 10_000)));
    let new = persons.filter(|person| opened.contains(&(person.id, person.date_time / 10_000)));
    new.map(|it| json!({"id": it.id, "name": it.name, "start": it.date_time / 10_000 * 10_000})).collect()
}

fn sessions<'a>(bids: impl Iterator<Item = &'a Bid>) -> Vec<Value> {
    let mut times = Vec::from_iter(bids.map(|bid| (bid.bidder, bid.date_time)));
    times.sort_unstable();
    let sessions = times.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= 10_000);
    sessions
        .map(|it| json!({"bidder": it[0].0, "bids": it.len(), "start": it[0].1, "end": it[it.len() - 1].1}))
        .collect()
}
