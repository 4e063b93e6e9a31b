application: word-count
dead_letter: dead-letters
sources:
  lines: {topic: lines, format: string}
processors:
  words:
    type: flat_map
    inputs: [lines]
    each: value.lowerAscii().split(' ').filter(word, word != '')
  counts:
    type: aggregate
    inputs: [words]
    by: value
    fields: {count: count}
sinks:
  counts: {topic: counts, inputs: [counts], format: json}
