# Page views a minute.
application: page-views
partitions: 4
dead_letter: views-dead-letters
sources:
  views: {topic: views}
processors:
  per-page: {type: windowed_count, inputs: [views], by: subject, window: 1m, keep: 1d}
sinks:
  counts: {topic: view-counts, inputs: [per-page.counts]}
