//! `${VAR}` and `${VAR:-default}`. They are expanded after parsing, so a variable can never add a key.

use super::{Node, Problem, Value};
use crate::text::quote;

/// Gives a variable's value.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The most that variables may add to one file.
const MAX_ADDED: usize = 4 << 20;

/// What ends a bare value inside `{…}` or `[…]`, each with a stand-in that Unicode reserves for internal use.
const MASKS: [(char, char); 5] =
    [('{', '\u{fdd0}'), ('}', '\u{fdd1}'), ('[', '\u{fdd2}'), (']', '\u{fdd3}'), (',', '\u{fdd4}')];

/// Hides the punctuation of references from the parser, so that `{topic: ${TOPIC}}` needs no quotes.
pub(super) fn mask(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find("${") {
        let end = rest[start..].find(['}', '\n', '\r', '"', '\'']).map_or(rest.len(), |end| start + end + 1);
        masked.push_str(&rest[..start]);
        match &rest[start..end] {
            reference if reference.ends_with('}') => masked.extend(
                reference.chars().map(|c| MASKS.iter().find(|(real, _)| *real == c).map_or(c, |(_, mask)| *mask)),
            ),
            unclosed => masked.push_str(unclosed),
        }
        rest = &rest[end..];
    }
    masked + rest
}

pub(super) fn unmask(text: &str) -> String {
    text.chars().map(|c| MASKS.iter().find(|(_, mask)| *mask == c).map_or(c, |(real, _)| *real)).collect()
}

impl Node {
    /// Expands the references in every value. `$${` stands for a plain `${`.
    pub fn expand(&mut self, variables: Variables) -> Result<(), Problem> {
        self.expand_within(variables, &mut 0)
    }

    fn expand_within(&mut self, variables: Variables, added: &mut usize) -> Result<(), Problem> {
        match &mut self.value {
            Value::Scalar { text, .. } if text.contains("${") => {
                *text = expanded(text, variables, added).map_err(|why| Problem::at(self.line, why))?;
                Ok(())
            }
            Value::Null | Value::Scalar { .. } => Ok(()),
            Value::List(items) => items.iter_mut().try_for_each(|item| item.expand_within(variables, added)),
            Value::Map(entries) => entries.iter_mut().try_for_each(|entry| {
                entry.node.expand_within(variables, added).map_err(|problem| problem.under(&entry.key))
            }),
        }
    }
}

fn expanded(mut rest: &str, variables: Variables, added: &mut usize) -> Result<String, String> {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or("a ${ is not closed; for a plain one write $${")?;
        let value = value_of(reference, variables)?;
        *added += value.len();
        if *added > MAX_ADDED {
            return Err(format!("variables add more than the limit of {} MiB", MAX_ADDED >> 20));
        }
        text.push_str(&value);
        rest = after;
    }
    Ok(text + rest)
}

fn value_of(reference: &str, variables: Variables) -> Result<String, String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_name || reference.contains("${") {
        let written = quote(&format!("${{{reference}}}"));
        return Err(format!("{written} is not a reference; write ${{NAME}} or ${{NAME:-default}}, not nested"));
    }
    match (variables(name), default) {
        (Some(value), None) => Ok(value),
        (Some(value), Some(_)) if !value.is_empty() => Ok(value),
        (_, Some(default)) => Ok(default.to_owned()),
        (None, None) => Err(format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")),
    }
}
