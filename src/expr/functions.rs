//! The functions that are not left to the library: those of lists and maps, and those whose cost it cannot tell.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use cel::common::ast::operators;
use regex_automata::meta::Regex;

use super::budget::{Budget, ITEM, OPERATION, Outcome, failure};
use crate::record::Value::{self, Bool, Bytes, Double, Duration, Int, List, Map, String as Text};

/// The most memory that a compiled pattern may take.
const MAX_REGEX: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    /// With the value that it is called on.
    pub arguments: RangeInclusive<usize>,
    /// `None` if it does not take these types.
    apply: fn(&[Value], &mut Budget) -> Option<Outcome>,
}

impl Function {
    pub fn call(&self, args: &[Value], budget: &mut Budget) -> Outcome {
        (self.apply)(args, budget).unwrap_or_else(|| Err(cannot_take(self.name, args)))
    }
}

pub(super) fn cannot_take(name: &str, args: &[Value]) -> crate::record::Unfit {
    let types: Vec<_> = args.iter().map(Value::described).collect();
    failure(format!("{} cannot take {}", name.trim_matches('_'), types.join(" and ")))
}

const fn function(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    apply: fn(&[Value], &mut Budget) -> Option<Outcome>,
) -> Function {
    Function { name, arguments, apply }
}

pub(super) static ALL: [Function; 16] = [
    function(operators::LOGICAL_NOT, 1..=1, |args, _| if let [Bool(it)] = args { Some(Ok(Bool(!it))) } else { None }),
    function(operators::NEGATE, 1..=1, negate),
    function("type", 1..=1, |args, _| Some(Ok(args[0].type_name().into()))),
    function("dyn", 1..=1, |args, _| Some(Ok(args[0].clone()))),
    function("hasValue", 1..=1, |args, _| Some(Ok(Bool(!args[0].is_null())))),
    function("size", 1..=1, size),
    function("matches", 2..=2, matches),
    function("join", 1..=2, join),
    function("slice", 3..=3, slice),
    function("flatten", 1..=1, flatten),
    function("distinct", 1..=1, distinct),
    function("reverse", 1..=1, reverse),
    function("sort", 1..=1, |args, budget| Some(sorted(list(&args[0])?, list(&args[0])?, budget))),
    function("lists.range", 1..=1, range),
    function("math.greatest", 1..=usize::MAX, |args, budget| extreme(args, Ordering::Greater, budget)),
    function("math.least", 1..=usize::MAX, |args, budget| extreme(args, Ordering::Less, budget)),
];

fn list(value: &Value) -> Option<&[Value]> {
    if let List(items) = value { Some(items) } else { None }
}

fn text(value: &Value) -> Option<&str> {
    if let Text(text) = value { Some(text) } else { None }
}

fn negate(args: &[Value], _: &mut Budget) -> Option<Outcome> {
    let negated = match &args[0] {
        Double(number) => Some(Double(-number)),
        Duration(nanos) => nanos.checked_neg().map(Duration),
        number => (-number.integer()?).try_into().ok().map(Int),
    };
    Some(negated.ok_or_else(|| failure("- overflows")))
}

fn size(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let (size, read) = match &args[0] {
        Text(text) => (text.chars().count(), text.len()),
        Bytes(bytes) => (bytes.len(), 0),
        List(items) => (items.len(), 0),
        Map(object) => (object.iter().len(), 0),
        _ => return None,
    };
    Some(budget.spend(read).map(|()| (size as u64).into()))
}

/// CEL's patterns are RE2's, whose classes hold only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut rewritten, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some('d') => rewritten += "[0-9]",
            Some('D') => rewritten += "[^0-9]",
            Some('w') => rewritten += "[0-9A-Za-z_]",
            Some('W') => rewritten += "[^0-9A-Za-z_]",
            Some('s') => rewritten += r"[\t\n\f\r\x20]",
            Some('S') => rewritten += r"[^\t\n\f\r\x20]",
            Some('b') => rewritten += r"(?-u:\b)",
            Some('B') => rewritten += r"(?-u:\B)",
            escaped => rewritten.extend([character].into_iter().chain(escaped)),
        }
    }
    rewritten
}

pub(super) fn regex(pattern: &str) -> Result<Regex, String> {
    let pattern = &with_ascii_classes(pattern);
    let built = Regex::builder().configure(Regex::config().nfa_size_limit(Some(MAX_REGEX))).build(pattern);
    built.map_err(|why| match why.syntax_error().map(ToString::to_string) {
        // Its other lines quote the pattern.
        Some(why) => format!("this is no regular expression: {}", why.rsplit("error: ").next().unwrap_or_default()),
        None => "the regular expression is too large".into(),
    })
}

/// At worst a search takes as long as the text times the compiled pattern.
pub(super) fn is_match(value: &Value, regex: &Regex, budget: &mut Budget) -> Outcome {
    let text = text(value).ok_or_else(|| cannot_take("matches", std::slice::from_ref(value)))?;
    budget.spend(text.len().saturating_mul(1 + regex.memory_usage() / 512)).map(|()| Bool(regex.is_match(text)))
}

fn matches(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let pattern = text(&args[1])?;
    let regex = budget.spend(1_000 * (1 + pattern.len())).and_then(|()| regex(pattern).map_err(failure));
    // One that is refused may have been built up to the limit.
    let built = budget.spend(regex.as_ref().map_or(MAX_REGEX, Regex::memory_usage));
    Some(built.and(regex).and_then(|regex| is_match(&args[0], &regex, budget)))
}

fn join(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let between = args.get(1).map_or(Some(""), text)?;
    let parts: Vec<&str> = list(&args[0])?.iter().map_while(text).collect();
    let size = parts.iter().map(|part| OPERATION + part.len() + between.len()).sum();
    Some(budget.spend(size).and_then(|()| match list(&args[0]).and_then(|items| items.get(parts.len())) {
        Some(other) => Err(failure(format!("join takes a list of strings, and this has {}", other.described()))),
        None => Ok(parts.join(between).into()),
    }))
}

fn slice(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let [start, end] = [args[1].integer()?, args[2].integer()?].map(|at| usize::try_from(at).unwrap_or(usize::MAX));
    let part = list(&args[0])?.get(start..end).ok_or_else(|| failure("the slice is not within the list"));
    Some(part.and_then(|part| budget.made(List(part.into()))))
}

fn flatten(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let items = list(&args[0])?.iter().flat_map(|item| list(item).unwrap_or(std::slice::from_ref(item)));
    Some(budget.spend_on(&args[0], 0).map(|()| items.cloned().collect()))
}

fn distinct(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let (items, mut seen) = (list(&args[0])?, HashSet::new());
    let is_new = |item: &&Value| seen.insert((item.double().map_or(item.type_name(), |_| "number"), item.key_text()));
    let paid = budget.spend(4 * ITEM * items.len()).and(budget.spend_on(&args[0], 0));
    Some(paid.map(|()| items.iter().filter(is_new).cloned().collect()))
}

fn reverse(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    Some(budget.made(match &args[0] {
        Text(text) => text.chars().rev().collect::<String>().into(),
        other => list(other)?.iter().rev().cloned().collect(),
    }))
}

/// The items in the order of their keys. Those with equal keys keep their own.
pub(super) fn sorted(items: &[Value], keys: &[Value], budget: &mut Budget) -> Outcome {
    // Each key is compared about as often as their number has bits.
    for _ in 0..=keys.len().max(1).ilog2() {
        budget.spend(OPERATION * keys.len())?;
        keys.iter().try_for_each(|key| budget.spend_on(key, 0))?;
    }
    if let Some(key) = keys.iter().find(|key| key.compare(&keys[0]).is_none()) {
        return Err(cannot_take("a sort", &[keys[0].clone(), key.clone()]));
    }
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|(a, _), (b, _)| a.compare(b).unwrap_or(Ordering::Equal));
    budget.made(pairs.into_iter().map(|(_, item)| item.clone()).collect())
}

fn range(args: &[Value], budget: &mut Budget) -> Option<Outcome> {
    let count = usize::try_from(args[0].integer()?.max(0)).unwrap_or(usize::MAX);
    Some(budget.spend(count.saturating_mul(ITEM)).map(|()| (0..count as u64).map(Value::from).collect()))
}

/// Of the arguments, or of the items of the only one.
fn extreme(args: &[Value], wanted: Ordering, budget: &mut Budget) -> Option<Outcome> {
    let all = if let [List(items)] = args { items } else { args };
    if let Err(why) = budget.spend(OPERATION * all.len()) {
        return Some(Err(why));
    }
    let (first, rest) = all.split_first().filter(|_| all.iter().all(|it| it.double().is_some()))?;
    rest.iter().try_fold(first, |best, it| Some(if it.compare(best)? == wanted { it } else { best })).cloned().map(Ok)
}
