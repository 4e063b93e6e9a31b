//! What the `cel` crate does: parsing, and the functions of text, time and numbers.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr, SourceInfo};
use cel::{Context, Env, ExecutionError, IdedExpr, extensions};
use chrono::{DateTime, TimeDelta};
use regex_automata::meta::Regex;

use super::budget::{Budget, ITEM, Outcome, failure};
use super::compile::MAX_NESTING;
use super::functions::cannot_take;
use crate::record::Value;
use crate::text::clip;

pub(super) const NAMESPACES: [&str; 4] = ["base64", "lists", "math", "strings"];

/// Each with whether it is called on a value, and its number of arguments with that value.
pub(super) const FUNCTIONS: [(&str, bool, RangeInclusive<usize>); 43] = [
    ("bool", false, 1..=1),
    ("bytes", false, 1..=1),
    ("double", false, 1..=1),
    ("duration", false, 1..=1),
    ("int", false, 1..=1),
    ("string", false, 1..=1),
    ("timestamp", false, 1..=1),
    ("uint", false, 1..=1),
    ("charAt", true, 2..=2),
    ("contains", true, 2..=2),
    ("endsWith", true, 2..=2),
    ("format", true, 2..=2),
    ("indexOf", true, 2..=3),
    ("lastIndexOf", true, 2..=3),
    ("lowerAscii", true, 1..=1),
    ("replace", true, 3..=4),
    ("split", true, 2..=3),
    ("startsWith", true, 2..=2),
    ("substring", true, 2..=3),
    ("trim", true, 1..=1),
    ("upperAscii", true, 1..=1),
    ("strings.quote", false, 1..=1),
    ("base64.decode", false, 1..=1),
    ("base64.encode", false, 1..=1),
    ("getDate", true, 1..=2),
    ("getDayOfMonth", true, 1..=2),
    ("getDayOfWeek", true, 1..=2),
    ("getDayOfYear", true, 1..=2),
    ("getFullYear", true, 1..=2),
    ("getHours", true, 1..=2),
    ("getMilliseconds", true, 1..=2),
    ("getMinutes", true, 1..=2),
    ("getMonth", true, 1..=2),
    ("getSeconds", true, 1..=2),
    ("math.abs", false, 1..=1),
    ("math.ceil", false, 1..=1),
    ("math.floor", false, 1..=1),
    ("math.isFinite", false, 1..=1),
    ("math.isNaN", false, 1..=1),
    ("math.round", false, 1..=1),
    ("math.sign", false, 1..=1),
    ("math.sqrt", false, 1..=1),
    ("math.trunc", false, 1..=1),
];

/// They take only a double, which a whole number in JSON is not.
const OF_DOUBLES: [&str; 6] = ["math.ceil", "math.floor", "math.isFinite", "math.isNaN", "math.round", "math.trunc"];

const ARGUMENTS: [&str; 4] = ["a", "b", "c", "d"];

const SECOND: i128 = 1_000_000_000;

/// The parser goes down through a dozen rules for each level of an expression.
const PARSER_STACK: usize = 64 << 20;

static FUNCTIONS_ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::math, extensions::encoders] {
        env.add_extension(extension).expect("no two of them declare the same function");
    }
    env.into()
});

/// The library reads a duration up to where it stops making sense, so that `1h 30m` would be an hour.
static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$").expect("the pattern is sound")
});

/// Parses with no macros, so that each stays a call. An error has the offset of its place, in characters.
pub(super) fn parse(text: &str) -> Result<(IdedExpr, SourceInfo), (usize, String)> {
    let parse = || {
        let parser = Env::default().with_optional_support(true).parser().enable_ident_escape_syntax(true);
        parser.max_recursion_depth(MAX_NESTING).parse_with_source_info(text).map_err(|errors| {
            let Some(first) = errors.errors.first() else { return (0, "this is not CEL".into()) };
            let [line, column] = [first.pos.0, first.pos.1].map(|number| number.max(1).unsigned_abs() - 1);
            let before: usize = text.split_inclusive('\n').take(line).map(|line| line.chars().count()).sum();
            // What follows is a long list of tokens.
            let why = first.msg.split(" expecting {").next().unwrap_or_default().trim_start_matches("Syntax error: ");
            (before + column, format!("this is not CEL: {}", clip(why, 200)))
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, parse);
        thread.map_err(|why| (0, why.to_string()))?.join().unwrap_or_else(|_| Err((0, "this is not CEL".into())))
    })
}

#[derive(Debug)]
pub(super) struct LibraryFunction {
    name: &'static str,
    /// A call of it on `ARGUMENTS`.
    call: IdedExpr,
}

impl LibraryFunction {
    pub fn new(name: &'static str, is_method: bool, count: usize) -> Self {
        let part = |expr| IdedExpr { id: 0, expr };
        let mut args = ARGUMENTS[..count].iter().map(|name| part(Expr::Ident((*name).into())));
        let target = is_method.then(|| args.next().map(Box::new)).flatten();
        Self { name, call: part(Expr::Call(CallExpr { func_name: name.into(), target, args: args.collect() })) }
    }

    pub fn call(&self, args: &[Value], budget: &mut Budget) -> Outcome {
        args.iter().try_for_each(|arg| budget.spend_on(arg, 0))?;
        budget.spend(8 * ITEM + self.extra_cost(args))?;
        if matches!((self.name, args), ("duration", [Value::String(text)]) if !DURATION.is_match(&**text)) {
            return Err(self.refuses());
        }
        let mut context = Context::with_env(FUNCTIONS_ENV.clone());
        for (name, arg) in ARGUMENTS.into_iter().zip(args) {
            let double = arg.double().filter(|_| OF_DOUBLES.contains(&self.name)).map(cel::Value::Float);
            context.add_variable_from_value(name, double.or_else(|| theirs(arg)).ok_or_else(|| self.refuses())?);
        }
        match context.resolve(&self.call) {
            Ok(result) => budget.made(ours(result).ok_or_else(|| self.refuses())?),
            Err(ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. }) => {
                Err(cannot_take(self.name, args))
            }
            // The library's message would quote the record.
            Err(_) => Err(self.refuses()),
        }
    }

    fn refuses(&self) -> crate::record::Unfit {
        failure(format!("{} cannot take this value: it is out of range, or not of the right form", self.name))
    }

    /// What a call takes beyond the size of its arguments, which is paid before it is made.
    fn extra_cost(&self, args: &[Value]) -> usize {
        let text = |index: usize| if let Some(Value::String(text)) = args.get(index) { &**text } else { "" };
        let found = || text(0).matches(text(1)).count();
        match self.name {
            "indexOf" | "lastIndexOf" => text(0).len().saturating_mul(4 + text(1).len() / 8),
            "replace" => found().saturating_mul(text(2).len()),
            "split" => found() * ITEM,
            // A number's clause may write some hundreds of digits.
            "format" => text(0).matches('%').count() * 16 * ITEM,
            _ => 0,
        }
        .min(usize::MAX / 2)
    }
}

fn theirs(value: &Value) -> Option<cel::Value> {
    let split = |nanos: i128| Some((i64::try_from(nanos.div_euclid(SECOND)).ok()?, nanos.rem_euclid(SECOND) as u32));
    Some(match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => cel::Value::Bool(*truth),
        Value::Int(number) => cel::Value::Int(*number),
        Value::Uint(number) => cel::Value::UInt(*number),
        Value::Double(number) => cel::Value::Float(*number),
        Value::String(text) => (&**text).into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
        Value::Timestamp(nanos) => {
            let (seconds, nanos) = split(*nanos)?;
            cel::Value::Timestamp(DateTime::from_timestamp(seconds, nanos)?.fixed_offset())
        }
        Value::Duration(nanos) => cel::Value::Duration(split(*nanos).and_then(|(s, nanos)| TimeDelta::new(s, nanos))?),
        Value::List(items) => cel::Value::List(items.iter().map(theirs).collect::<Option<Vec<_>>>()?.into()),
        Value::Map(object) => {
            let entries = object.iter().map(|(name, value)| Some((name.to_string(), theirs(value)?)));
            entries.collect::<Option<std::collections::HashMap<_, _>>>()?.into()
        }
    })
}

fn ours(value: cel::Value) -> Option<Value> {
    let nanos = |seconds: i64, nanos: i64| i128::from(seconds) * SECOND + i128::from(nanos);
    Some(match value {
        cel::Value::Bool(truth) => Value::Bool(truth),
        cel::Value::Int(number) => Value::Int(number),
        cel::Value::UInt(number) => Value::Uint(number),
        cel::Value::Float(number) => Value::Double(number),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => Value::Bytes(bytes[..].into()),
        cel::Value::Timestamp(it) => Value::of_nanos(nanos(it.timestamp(), it.timestamp_subsec_nanos().into()))?,
        cel::Value::Duration(it) => Value::Duration(nanos(it.num_seconds(), it.subsec_nanos().into())),
        cel::Value::List(items) => items.iter().cloned().map(ours).collect::<Option<_>>()?,
        _ => return None,
    })
}
