//! Makes a tree of a template, and finds the mistakes that need no record.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo, operators};

use super::budget::Budget;
use super::library::{self, LibraryFunction};
use super::operators::Operator;
use super::tree::{Loop, Node, Variable};
use super::{Template, functions};
use crate::api::Setup;
use crate::record::{Event, Fields, Value};
use crate::text::{advice, clip, quote};

/// The longest expression, in bytes.
const MAX_TEXT: usize = 4_096;

/// The most parts of an expression that may lie within each other.
pub(super) const MAX_NESTING: u16 = 64;

const VARIABLES: [&str; 7] = ["key", "value", "headers", "time", "trust", "kid", "event"];

/// What `type` gives is compared with these.
const TYPES: [&str; 11] = [
    "null_type",
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "google.protobuf.Timestamp",
    "google.protobuf.Duration",
];

const LOOPS: [(&str, Loop); 7] = [
    ("all", Loop::All),
    ("exists", Loop::Exists),
    ("exists_one", Loop::ExistsOne),
    ("existsOne", Loop::ExistsOne),
    ("map", Loop::Map),
    ("filter", Loop::Filter),
    ("sortBy", Loop::SortBy),
];

/// A part of an expression by its id, and what is wrong with it.
type Mistake = (u64, String);
type Compiled = Result<(Node, Fields), Mistake>;

pub(super) struct Compiler<'a> {
    setup: &'a Setup,
    locals: Vec<(String, Fields)>,
    /// Those of a record, or none.
    variables: &'static [&'static str],
    nesting: u16,
    pub reads_unsigned: bool,
    pub reads_time: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self { setup, locals: Vec::new(), variables: &VARIABLES, nesting: 0, reads_unsigned: false, reads_time: false }
    }

    pub fn with_variables(setup: &'a Setup, variables: &[(&str, &Fields)]) -> Self {
        let locals = variables.iter().map(|(name, fields)| ((*name).to_owned(), (*fields).clone())).collect();
        Self { locals, variables: &[], ..Self::new(setup) }
    }

    pub fn template(&mut self, Template(template): &Template) -> Result<(Node, Fields), String> {
        let mut inner = |template: &Value| self.template(&Template(template.clone()));
        match template {
            Value::String(text) => self.text(text).map_err(|(offset, why)| self.setup.blame(text, offset, why)),
            Value::List(items) => {
                let items = items.iter().map(|item| Ok(inner(item)?.0));
                Ok((Node::List(items.collect::<Result<_, String>>()?), Fields::default()))
            }
            Value::Map(object) => {
                let (mut entries, mut all) = (Vec::new(), Vec::new());
                for (name, template) in object.iter() {
                    let (node, fields) = inner(template).map_err(|why| format!("{}: {why}", clip(name, 60)))?;
                    entries.push((Node::Constant(Value::String(name.clone())), Node::Named(name.clone(), node.into())));
                    all.push((&**name, fields));
                }
                Ok((Node::Map(entries), Fields::named(all)))
            }
            constant => Ok((Node::Constant(constant.clone()), Fields::default())),
        }
    }

    /// An error has the offset of its place, in characters.
    fn text(&mut self, text: &str) -> Result<(Node, Fields), (usize, String)> {
        if text.len() > MAX_TEXT {
            return Err((0, format!("the expression has {} bytes; the limit is {MAX_TEXT}", text.len())));
        }
        let (parsed, places): (_, SourceInfo) = library::parse(text)?;
        let offset = |id| places.offset_for(id).map_or(0, |(start, _)| start as usize);
        let characters = |id| text.char_indices().take_while(|(at, _)| *at < offset(id)).count();
        self.compile(&parsed).map_err(|(id, why)| (characters(id), why))
    }

    fn compile(&mut self, expr: &IdedExpr) -> Compiled {
        self.nesting += 1;
        let compiled = match self.nesting {
            0..=MAX_NESTING => self.part(expr),
            _ => Err((expr.id, format!("the expression is nested more than {MAX_NESTING} deep"))),
        };
        self.nesting -= 1;
        compiled
    }

    fn node(&mut self, expr: &IdedExpr) -> Result<Node, Mistake> {
        Ok(self.compile(expr)?.0)
    }

    fn nodes<'e>(&mut self, exprs: impl IntoIterator<Item = &'e IdedExpr>) -> Result<Vec<Node>, Mistake> {
        exprs.into_iter().map(|expr| self.node(expr)).collect()
    }

    fn part(&mut self, whole @ IdedExpr { id, expr }: &IdedExpr) -> Compiled {
        let node = match expr {
            Expr::Literal(literal) => Node::Constant(constant(literal)),
            Expr::Ident(name) => return self.variable(*id, name),
            Expr::Select(select) => match dotted(whole).filter(|name| TYPES.contains(&&**name)) {
                Some(name) => Node::Constant(name.into()),
                None => return self.field(*id, &select.operand, &select.field, false),
            },
            Expr::List(list) if list.optional_indices.is_empty() => Node::List(self.nodes(&list.elements)?),
            Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(it) if !it.optional => Ok((self.node(&it.key)?, self.node(&it.value)?)),
                    _ => Err((entry.id, "an entry cannot be optional; a missing value is null".into())),
                });
                Node::Map(entries.collect::<Result<_, _>>()?)
            }
            Expr::Call(call) => return self.call(*id, call),
            Expr::List(_) => return Err((*id, "an item cannot be optional; a missing value is null".into())),
            _ => return Err((*id, "there are no message types; write a map, as in {'name': value}".into())),
        };
        Ok((node, Fields::default()))
    }

    fn local(&self, name: &str) -> Option<usize> {
        self.locals.iter().rposition(|(own, _)| own == name)
    }

    fn variable(&mut self, id: u64, name: &str) -> Compiled {
        if let Some(index) = self.local(name) {
            return Ok((Node::Local(index), self.locals[index].1.clone()));
        }
        let input = self.setup.input();
        let (variable, fields) = match if self.variables.contains(&name) { name } else { "" } {
            "key" => (Variable::Key, input.key.clone()),
            "value" => (Variable::Value, input.value.clone()),
            "headers" => (Variable::Headers, Fields::default()),
            "time" => (Variable::Time, Fields::none()),
            "trust" => (Variable::Trust, Fields::none()),
            "kid" => (Variable::Kid, Fields::none()),
            "event" => (Variable::Event(None), Fields::default()),
            _ if TYPES.contains(&name) => return Ok((Node::Constant(name.into()), Fields::none())),
            _ => {
                let known: Vec<&str> =
                    self.variables.iter().copied().chain(self.locals.iter().map(|(name, _)| &**name)).collect();
                let owner = known.get(1).unwrap_or(&"value");
                let hint = format!("a field is {owner}.{0}, and text is \"'{0}'\"", clip(name, 40));
                return Err((id, format!("unknown variable {}; {} ({hint})", quote(name), advice(name, &known))));
            }
        };
        self.reads_unsigned |= matches!(variable, Variable::Key | Variable::Headers | Variable::Event(_));
        self.reads_time |= matches!(variable, Variable::Time);
        Ok((Node::Variable(variable), fields))
    }

    /// What a field is read from, and what is known of that field.
    fn owner(&mut self, id: u64, of: &IdedExpr, name: &str) -> Compiled {
        let sees_event = !self.variables.is_empty() && self.local("event").is_none();
        if sees_event && matches!(&of.expr, Expr::Ident(variable) if variable == "event") {
            self.reads_unsigned |= !Event::is_signed_attribute(name);
            return Ok((Node::Variable(Variable::Event(Some(name.into()))), Fields::default()));
        }
        let (owner, fields) = self.compile(of)?;
        let unknown = |known: Vec<&str>| match known[..] {
            [] => (id, format!("unknown field {}; what it is read from has no fields", quote(name))),
            _ => (id, format!("unknown field {}; {}", quote(name), advice(name, &known))),
        };
        Ok((owner, fields.get(name).map_err(unknown)?))
    }

    fn field(&mut self, id: u64, of: &IdedExpr, name: &str, is_optional: bool) -> Compiled {
        let (owner, fields) = self.owner(id, of, name)?;
        Ok((index(owner, Node::Constant(name.into()), is_optional), fields))
    }

    fn call(&mut self, id: u64, call @ CallExpr { func_name, target, args }: &CallExpr) -> Compiled {
        let node = match (&**func_name, target.as_deref(), &args[..]) {
            (name @ (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT), None, [of, at]) => {
                if let Expr::Literal(LiteralValue::String(field)) = &at.expr {
                    return self.field(id, of, field, name != operators::INDEX);
                }
                let (owner, fields) = self.compile(of)?;
                return Ok((index(owner, self.node(at)?, name != operators::INDEX), fields.items()));
            }
            ("has", None, [IdedExpr { id, expr: Expr::Select(select) }]) => {
                Node::Has(self.owner(*id, &select.operand, &select.field)?.0.into(), select.field.as_str().into())
            }
            ("has", None, _) => return Err((id, "has takes one field, as in has(value.name)".into())),
            (operators::CONDITIONAL, None, [test, yes, no]) => {
                Node::Conditional([self.node(test)?, self.node(yes)?, self.node(no)?].into())
            }
            (name @ (operators::LOGICAL_AND | operators::LOGICAL_OR), None, [left, right]) => Node::Logic {
                decisive: name == operators::LOGICAL_OR,
                sides: [self.node(left)?, self.node(right)?].into(),
            },
            ("orValue" | "or", Some(first), [second]) => Node::OrValue([self.node(first)?, self.node(second)?].into()),
            (name, None, [left, right]) if let Some(operator) = Operator::named(name) => {
                Node::Binary(operator, [self.node(left)?, self.node(right)?].into())
            }
            ("bind", Some(IdedExpr { expr: Expr::Ident(cel), .. }), [name, value, body]) if cel == "cel" => {
                let (value, fields) = self.compile(value)?;
                let (body, fields) = self.with_local(name, fields, |compiler| compiler.compile(body))?;
                return Ok((Node::Bind([value, body].into()), fields));
            }
            (name, Some(over), _) if let Some((_, kind)) = LOOPS.iter().find(|(own, _)| *own == name) => {
                return self.each(id, *kind, over, args);
            }
            ("matches", Some(text), [IdedExpr { id, expr: Expr::Literal(LiteralValue::String(pattern)) }]) => {
                Node::Matches(self.node(text)?.into(), functions::regex(pattern).map_err(|why| (*id, why))?)
            }
            _ => self.function(id, call)?,
        };
        Ok((node, Fields::default()))
    }

    fn with_local<T>(
        &mut self,
        name: &IdedExpr,
        fields: Fields,
        compile: impl FnOnce(&mut Self) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        let Expr::Ident(local) = &name.expr else { return Err((name.id, "a name for the value belongs here".into())) };
        self.locals.push((local.clone(), fields));
        let compiled = compile(self);
        self.locals.pop();
        compiled
    }

    fn each(&mut self, id: u64, kind: Loop, over: &IdedExpr, args: &[IdedExpr]) -> Compiled {
        let (name, only_if, body) = match args {
            [name, body] => (name, None, body),
            [name, only_if, body] if kind == Loop::Map => (name, Some(only_if), body),
            _ => return Err((id, "it takes a name and an expression, as in items.all(item, item > 0)".into())),
        };
        let (over, of_list) = self.compile(over)?;
        let (only_if, (body, of_body)) = self.with_local(name, of_list.items(), |compiler| {
            Ok((only_if.map(|test| compiler.node(test).map(Box::new)).transpose()?, compiler.compile(body)?))
        })?;
        let fields = match kind {
            Loop::Map => Fields::list(of_body),
            Loop::Filter | Loop::SortBy => Fields::list(of_list.items()),
            Loop::All | Loop::Exists | Loop::ExistsOne => Fields::none(),
        };
        Ok((Node::Loop { kind, over: over.into(), only_if, body: body.into() }, fields))
    }

    fn function(&mut self, id: u64, CallExpr { func_name, target, args }: &CallExpr) -> Result<Node, Mistake> {
        let is_namespace = |name: &String| library::NAMESPACES.contains(&&**name) && self.local(name).is_none();
        let (name, target) = match target.as_deref().and_then(dotted).filter(is_namespace) {
            Some(namespace) => (format!("{namespace}.{func_name}"), None),
            None => (func_name.clone(), target.as_deref()),
        };
        let args = self.nodes(target.into_iter().chain(args))?;
        let counts = |counts: &std::ops::RangeInclusive<usize>| match counts.contains(&args.len()) {
            true => Ok(()),
            false => Err((id, format!("{name} does not take this number of arguments"))),
        };
        if let Some(function) = functions::ALL.iter().find(|function| function.name == name) {
            return counts(&function.arguments).map(|()| Node::Call(function, args));
        }
        match library::FUNCTIONS.iter().find(|(own, ..)| *own == name) {
            Some((name, is_method, arguments)) => {
                counts(arguments)?;
                let function = LibraryFunction::new(name, *is_method, args.len());
                match (*name, &args[..]) {
                    ("duration" | "timestamp", [Node::Constant(text @ Value::String(_))]) => {
                        let form =
                            if *name == "duration" { "'1h30m', with h, m, s or ms" } else { "'2026-01-02T03:04:05Z'" };
                        let value = function.call(std::slice::from_ref(text), &mut Budget::default());
                        value.map(Node::Constant).map_err(|_| (id, format!("this is no {name}; write it as in {form}")))
                    }
                    _ => Ok(Node::Library(function, args)),
                }
            }
            None => {
                let own = functions::ALL.iter().map(|function| function.name).chain(LOOPS.map(|(name, _)| name));
                let mut known: Vec<_> = own.chain(library::FUNCTIONS.iter().map(|(name, ..)| *name)).collect();
                known.retain(|name| name.starts_with(char::is_alphabetic));
                known.sort_unstable();
                Err((id, format!("unknown function {}; {}", quote(&name), advice(&name, &known))))
            }
        }
    }
}

/// What follows an optional index is optional too.
fn index(of: Node, index: Node, is_optional: bool) -> Node {
    let is_optional = is_optional || matches!(of, Node::Index { is_optional: true, .. });
    Node::Index { of: of.into(), index: index.into(), is_optional }
}

/// A name such as `a.b.c`, of at most three parts.
fn dotted(mut expr: &IdedExpr) -> Option<String> {
    let mut rest = String::new();
    for _ in 0..3 {
        match &expr.expr {
            Expr::Ident(name) => return Some(format!("{name}{rest}")),
            Expr::Select(select) => (rest, expr) = (format!(".{}{rest}", select.field), &select.operand),
            _ => break,
        }
    }
    None
}

fn constant(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(truth) => Value::Bool(**truth),
        LiteralValue::Int(number) => Value::Int(**number),
        LiteralValue::UInt(number) => Value::Uint(**number),
        LiteralValue::Double(number) => Value::Double(**number),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    }
}
