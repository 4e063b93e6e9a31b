//! Walks a compiled expression for one record.

use std::sync::Arc;

use super::budget::{Budget, ITEM, OPERATION, Outcome, failure};
use super::functions;
use super::tree::{Loop, Node, Variable};
use crate::api::Incoming;
use crate::record::{Event, Value};
use crate::text::{clip, quote};

pub(super) struct Evaluation<'a> {
    incoming: Option<&'a Incoming<'a>>,
    /// The record's value, once it has been read.
    value: Option<Outcome>,
    locals: Vec<Value>,
    budget: Budget,
}

impl<'a> Evaluation<'a> {
    pub fn new(incoming: Option<&'a Incoming>, locals: Vec<Value>) -> Self {
        Self { incoming, value: None, locals, budget: Budget::default() }
    }

    pub fn result(mut self, node: &Node) -> Outcome {
        self.value(node)
    }

    fn value(&mut self, node: &Node) -> Outcome {
        self.budget.spend(OPERATION)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(variable) => self.variable(variable),
            Node::Local(index) => Ok(self.locals[*index].clone()),
            Node::Index { of, index, is_optional } => self.index(of, index, *is_optional),
            Node::Has(of, name) if let Some(field) = self.field(of, name) => {
                self.budget.spend(OPERATION).map(|()| Value::Bool(field.is_some()))
            }
            Node::Has(of, name) => match self.value(of)? {
                Value::Map(object) => Ok(Value::Bool(object.get(name).is_some())),
                Value::Null => Ok(Value::Bool(false)),
                other => Err(failure(format!("{} has no fields, so no {}", other.described(), quote(name)))),
            },
            Node::List(items) => {
                let list = self.values(items)?.into_iter().collect();
                self.budget.made(list)
            }
            Node::Map(entries) => {
                let each = entries.iter().map(|(name, value)| Ok((name_of(self.value(name)?)?, self.value(value)?)));
                let map = Value::map(each.collect::<Outcome<Vec<_>>>()?);
                self.budget.made(map)
            }
            Node::Conditional(parts) => {
                let holds = self.truth(&parts[0])?;
                self.value(&parts[if holds { 1 } else { 2 }])
            }
            Node::Logic { decisive, sides } => self.any(*decisive, sides.iter(), Self::truth),
            Node::OrValue(parts) => match self.value(&parts[0])? {
                Value::Null => self.value(&parts[1]),
                value => Ok(value),
            },
            Node::Binary(operator, sides) => {
                let (left, right) = (self.value(&sides[0])?, self.value(&sides[1])?);
                operator.apply(&left, &right, &mut self.budget)
            }
            Node::Bind(parts) => {
                let value = self.value(&parts[0])?;
                self.with_local(value, |it| it.value(&parts[1]))
            }
            Node::Loop { kind, over, only_if, body } => self.each(*kind, over, only_if.as_deref(), body),
            Node::Matches(text, regex) => functions::is_match(&self.value(text)?, regex, &mut self.budget),
            Node::Call(function, args) => function.call(&self.values(args)?, &mut self.budget),
            Node::Library(function, args) => function.call(&self.values(args)?, &mut self.budget),
            Node::Named(name, node) => self.value(node).map_err(|why| why.of(&clip(name, 60))),
        }
    }

    fn values(&mut self, nodes: &[Node]) -> Outcome<Vec<Value>> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    fn truth(&mut self, node: &Node) -> Outcome<bool> {
        match self.value(node)? {
            Value::Bool(truth) => Ok(truth),
            other => Err(failure(format!("{} stands where true or false is wanted", other.described()))),
        }
    }

    fn variable(&mut self, variable: &Variable) -> Outcome {
        let incoming = self.incoming.ok_or_else(|| failure("it reads a record, and has none"))?;
        let attribute = |event: &'a Event, name: &str| Some((Arc::from(name), event.attribute(name)?.into()));
        let value = match (variable, incoming.event()) {
            (Variable::Key, _) => incoming.key()?,
            (Variable::Value, _) => return self.value.get_or_insert_with(|| incoming.value()).clone(),
            (Variable::Headers, _) => Value::map(incoming.record().headers().map(|(name, value)| {
                (String::from_utf8_lossy(name), value.map_or(Value::Null, Value::of_text_or_bytes))
            })),
            (Variable::Time, _) => incoming.time().map_or(Value::Null, Value::from),
            (Variable::Trust, _) => if incoming.verdict().is_verified() { "verified" } else { "unverified" }.into(),
            (Variable::Kid, _) => incoming.verdict().kid().map_or(Value::Null, Value::from),
            (Variable::Event(_), None) => Value::Null,
            (Variable::Event(Some(name)), Some(event)) => Value::map::<Arc<str>>(attribute(event, name)),
            (Variable::Event(None), Some(event)) => {
                self.budget.spend(event.attribute_names().count().pow(2))?;
                Value::map(event.attribute_names().filter_map(|name| attribute(event, name)))
            }
        };
        self.budget.made(value)
    }

    /// A field of the record's value, or that it has none, where the rest need not be decoded for that.
    fn field(&self, of: &Node, name: &str) -> Option<Option<Value>> {
        let incoming = self.incoming.filter(|_| matches!(of, Node::Variable(Variable::Value)))?;
        incoming.contents.field(incoming.record, name)
    }

    fn index(&mut self, of: &Node, index: &Node, is_optional: bool) -> Outcome {
        if let Node::Constant(at @ Value::String(name)) = index
            && let Some(found) = self.field(of, name).and_then(|field| field.or(is_optional.then_some(Value::Null)))
        {
            // It costs what the longer way does.
            return self.budget.spend(2 * OPERATION).and(self.budget.spend_on(at, 0)).map(|()| found);
        }
        let (owner, at) = (self.value(of)?, self.value(index)?);
        self.budget.spend_on(&at, 0)?;
        let found = match &owner {
            Value::Map(object) => object.get(&name_of(at.clone())?),
            Value::List(items) if at.whole().is_some() => {
                at.whole().and_then(|at| items.get(usize::try_from(at).ok()?))
            }
            _ => None,
        };
        match (found, index) {
            (Some(value), _) => Ok(value.clone()),
            (None, _) if is_optional => Ok(Value::Null),
            // Only an index that the expression spells out is quoted, as any other comes from the record.
            (None, Node::Constant(Value::String(name))) if matches!(owner, Value::Map(_)) => {
                Err(failure(format!("there is no field {}", quote(name))))
            }
            (None, Node::Constant(Value::Int(at))) if matches!(owner, Value::List(_)) => {
                Err(failure(format!("the list has no item {at}")))
            }
            (None, Node::Constant(at)) => Err(failure(format!("{} has no {}", owner.described(), quote(&at.text())))),
            (None, _) => Err(failure(format!("{} has nothing at this index", owner.described()))),
        }
    }

    /// `decisive` if any test gives that, though others fail. Only a spent budget ends it.
    fn any<T>(
        &mut self,
        decisive: bool,
        items: impl Iterator<Item = T>,
        test: impl Fn(&mut Self, T) -> Outcome<bool>,
    ) -> Outcome {
        let mut outcome = Ok(Value::Bool(!decisive));
        for item in items {
            match test(self, item) {
                Ok(truth) if truth == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                // Making the message was work too.
                Err(why) => outcome = self.budget.spend(8 * ITEM).map(|()| outcome.and(Err(why)))?,
            }
        }
        outcome
    }

    fn with_local<T>(&mut self, value: Value, evaluate: impl FnOnce(&mut Self) -> T) -> T {
        self.locals.push(value);
        let result = evaluate(self);
        self.locals.pop();
        result
    }

    fn each(&mut self, kind: Loop, over: &Node, only_if: Option<&Node>, body: &Node) -> Outcome {
        let items = match self.value(over)? {
            Value::List(items) => items,
            Value::Map(object) => {
                self.budget.spend(ITEM * object.iter().len())?;
                object.iter().map(|(name, _)| Value::String(name.clone())).collect()
            }
            other => return Err(failure(format!("{} has no items to go through", other.described()))),
        };
        let holds = |it: &mut Self, item: &Value, test| it.with_local(item.clone(), |it| it.truth(test));
        if matches!(kind, Loop::All | Loop::Exists) {
            return self.any(kind == Loop::Exists, items.iter(), |it, item| holds(it, item, body));
        }
        let (is_test, mut results) = (matches!(kind, Loop::Filter | Loop::ExistsOne), Vec::new());
        for item in items.iter() {
            if only_if.or(is_test.then_some(body)).map_or(Ok(true), |test| holds(self, item, test))? {
                let result = if is_test { item.clone() } else { self.with_local(item.clone(), |it| it.value(body))? };
                self.budget.spend(ITEM).and(self.budget.spend_on(&result, 1))?;
                results.push(result);
            }
        }
        match kind {
            Loop::ExistsOne => Ok(Value::Bool(results.len() == 1)),
            Loop::SortBy => functions::sorted(&items, &results, &mut self.budget),
            _ => Ok(Value::List(results.into())),
        }
    }
}

/// Every map has names that are text, as in JSON.
pub(super) fn name_of(value: Value) -> Outcome<Arc<str>> {
    match value {
        Value::String(name) => Ok(name),
        _ if value.whole().is_some() || matches!(value, Value::Bool(_)) => Ok(value.key_text().into()),
        _ => Err(failure(format!("{} cannot be a name in a map", value.described()))),
    }
}
