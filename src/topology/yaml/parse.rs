//! Builds the tree from the parser's events, within limits.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{Entry, Node, Problem, Value, expand};
use crate::text::quote;

const MAX_DEPTH: usize = 64;
/// The most memory that a tree may take, with its aliases written out.
const MAX_WEIGHT: usize = 64 << 20;
/// About what a node takes beside its text.
const NODE_WEIGHT: usize = 64;

/// Parses one document. Anchors, aliases and `<<` are resolved.
pub(crate) fn parse(text: &str) -> Result<Node, Problem> {
    let text = expand::mask(text.trim_start_matches('\u{feff}'));
    let mut builder = Builder {
        text: &text,
        parser: Parser::new_from_str(&text),
        anchors: HashMap::new(),
        weight: 0,
        deepest: 0,
        column: 0,
    };
    let mut root = None;
    while let Some((event, line)) = builder.next()? {
        let node = builder.node(event, line, 0)?;
        if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
            return Err(Problem::at(line, "a second YAML document starts here; keep one to a file"));
        }
    }
    root.ok_or_else(|| Problem::at(1, "the file is empty"))
}

struct Anchored {
    node: Node,
    weight: usize,
    height: usize,
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    weight: usize,
    /// The greatest depth within the node that is being built.
    deepest: usize,
    /// That of the last event.
    column: usize,
}

impl<'a> Builder<'a> {
    /// The event that starts the next node, or `None` at the end of a collection or of the file.
    fn next(&mut self) -> Result<Option<(Event<'a>, usize)>, Problem> {
        for item in &mut self.parser {
            let (event, span) = item.map_err(|error| not_yaml(self.text, &error))?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::UnresolvedAlias { .. } => {
                    return Err(Problem::at(span.start.line(), "this alias has no anchor"));
                }
                Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::SequenceStart { .. }
                | Event::MappingStart { .. } => {
                    self.column = span.start.col();
                    return Ok(Some((event, span.start.line())));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn charge(&mut self, weight: usize, depth: usize, line: usize) -> Result<(), Problem> {
        self.weight += weight;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(Problem::at(line, format!("values are nested deeper than the limit of {MAX_DEPTH}")));
        }
        if self.weight > MAX_WEIGHT {
            let limit = MAX_WEIGHT >> 20;
            return Err(Problem::at(
                line,
                format!("the values, with aliases written out, pass the limit of {limit} MiB"),
            ));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Problem> {
        if let Some(id) = event.alias_id() {
            let anchored = self.anchors.get(&id).ok_or_else(|| Problem::at(line, "this alias is inside its anchor"))?;
            self.charge(anchored.weight, depth + anchored.height, line)?;
            return Ok(self.anchors[&id].node.clone());
        }
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            return Err(Problem::at(
                line,
                format!("YAML reads {} as a tag; put the value in quotes, or remove that", quote(&tag.original())),
            ));
        }
        let (weight_before, deepest_before) = (self.weight, std::mem::take(&mut self.deepest));
        self.charge(NODE_WEIGHT + event.scalar().map_or(0, |(text, _)| text.len()), depth, line)?;
        let column = self.column;
        let value = match event.scalar() {
            Some((text, style)) => scalar(text, style, event.tag()),
            None if matches!(event, Event::SequenceStart { .. }) => self.list(depth + 1)?,
            None => self.map(depth + 1)?,
        };
        let node = Node { line, column, value };
        if let Some(id) = event.anchor_id() {
            let (weight, height) = (self.weight - weight_before, self.deepest - depth);
            self.charge(weight, depth, line)?;
            self.anchors.insert(id, Anchored { node: node.clone(), weight, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut items = Vec::new();
        while let Some((event, line)) = self.next()? {
            items.push(self.node(event, line, depth)?);
        }
        Ok(Value::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Value, Problem> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        while let Some((event, line)) = self.next()? {
            let Value::Scalar { text: key, bare } = self.node(event, line, depth)?.value else {
                return Err(Problem::at(line, "a key must be a word or a number"));
            };
            let (event, value_line) = self.next()?.ok_or_else(|| Problem::at(line, "this key has no value"))?;
            let mut node = self.node(event, value_line, depth)?;
            if matches!(node.value, Value::Null) {
                node.line = line;
            }
            if bare && key == "<<" {
                merge(node, &mut merged)?;
            } else if let Some(first) = seen.insert(key.clone(), line) {
                return Err(Problem::at(line, format!("{} is already set on line {first}; keep one", quote(&key))));
            } else {
                entries.push(Entry { key, line, node });
            }
        }
        entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone(), entry.line).is_none()));
        Ok(Value::Map(entries))
    }
}

/// Names what pasting from a web page leaves behind, or a bare expression, which the parser's own message would not.
fn not_yaml(text: &str, error: &ScanError) -> Problem {
    let line = error.marker().line();
    let mut near = text.lines().zip(1..).skip(line.saturating_sub(2)).take(2);
    let pasted = near.find_map(|(text, line)| match text {
        _ if text.starts_with("```") => Some(Problem::at(line, "this is a Markdown fence, not YAML; remove it")),
        _ if text.contains(":\u{a0}") || text.trim_start_matches(' ').starts_with('\u{a0}') => {
            Some(Problem::at(line, "this line has a no-break space; put a plain one in its place"))
        }
        _ if text.split_once(" ? ").is_some_and(|(_, choices)| choices.contains(" : ")) => {
            Some(Problem::at(line, "this is not YAML; put an expression with ? and : in quotes"))
        }
        _ => None,
    });
    pasted.unwrap_or_else(|| Problem::at(line, format!("this is not YAML: {}", error.info())))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let bare = matches!(style, ScalarStyle::Plain { .. }) && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
    match text {
        "" | "~" | "null" | "Null" | "NULL" if bare => Value::Null,
        _ => Value::Scalar { text: expand::unmask(text), bare },
    }
}

fn merge(node: Node, merged: &mut Vec<Entry>) -> Result<(), Problem> {
    match node.value {
        Value::Map(entries) => merged.extend(entries),
        Value::List(items) => items.into_iter().try_for_each(|item| merge(item, merged))?,
        _ => return Err(Problem::at(node.line, "<< takes a mapping or a list of them")),
    }
    Ok(())
}
