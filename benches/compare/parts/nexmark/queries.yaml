# Each query's sources, processors and sink. The benchmark adds the topics' names.
q2: # Bids on some auctions.
  sources: [bids]
  processors:
    chosen: {type: filter, inputs: [bids], where: value.auction % 123 == 0}
    result: {type: map, inputs: [chosen], value: {auction: value.auction, price: value.price}}

q3: # Who in three states sells in category 10.
  sources: [persons, auctions]
  processors:
    local: {type: filter, inputs: [persons], where: "value.state in ['or', 'id', 'ca']"}
    sellers: {type: map, inputs: [local], key: string(value.id), value: {name: value.name, city: value.city, state: value.state}}
    listed: {type: filter, inputs: [auctions], where: value.category == 10}
    offers: {type: map, inputs: [listed], key: string(value.seller), value: value.id}
    result:
      type: join
      inputs: [sellers, offers]
      within: {before: 1h, after: 1h}
      grace: 0s
      value: {name: left.name, city: left.city, state: left.state, auction: right}

q5: # The auction with the most bids in each ten seconds, every two seconds. Of equals, the latest.
  sources: [bids]
  processors:
    counts: {type: aggregate, inputs: [bids], by: value.auction, window: {hopping: 10s, every: 2s}, grace: 0s, emit: final, fields: {bids: count}}
    best: {type: aggregate, inputs: [counts], by: value.window_start, window: {tumbling: 2s}, grace: 0s, emit: final, fields: {top: {max: value.bids * 1000000000 + key}}}
    result: {type: map, inputs: [best], key: string(key), value: {start: key, auction: value.top % 1000000000, bids: value.top / 1000000000}}

q8: # Those who opened an auction in the ten seconds in which they joined.
  sources: [persons, auctions]
  processors:
    seen:
      type: aggregate
      inputs: [persons, auctions]
      by: "has(value.seller) ? value.seller : value.id"
      window: {tumbling: 10s}
      grace: 0s
      emit: final
      fields: {name: {max: value.?name}, auctions: {count: has(value.seller)}}
    both: {type: filter, inputs: [seen], where: value.name != null && value.auctions > 0}
    result: {type: map, inputs: [both], key: string(key), value: {id: key, name: value.name, start: value.window_start}}

q11: # The bids of each bidder's sessions.
  sources: [bids]
  processors:
    sessions: {type: aggregate, inputs: [bids], by: value.bidder, window: {session: 10s}, grace: 0s, emit: final, fields: {bids: count}}
    result: {type: map, inputs: [sessions], key: string(key), value: {bidder: key, bids: value.bids, start: value.window_start, end: value.window_end}}
