//! A compiled expression.

use std::sync::Arc;

use regex_automata::meta::Regex;

use super::functions::Function;
use super::library::LibraryFunction;
use super::operators::Operator;
use crate::record::Value;

#[derive(Debug)]
pub(super) enum Node {
    Constant(Value),
    Variable(Variable),
    /// The variable of a loop, counted from the outermost.
    Local(usize),
    /// A field or an item. If it is missing, an optional one is null.
    Index {
        of: Box<Node>,
        index: Box<Node>,
        is_optional: bool,
    },
    Has(Box<Node>, Arc<str>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
    Conditional(Box<[Node; 3]>),
    /// `||` if one true side decides it, and `&&` if a false one does.
    Logic {
        decisive: bool,
        sides: Box<[Node; 2]>,
    },
    OrValue(Box<[Node; 2]>),
    Binary(Operator, Box<[Node; 2]>),
    /// `cel.bind`: a value, and what has it as its innermost local.
    Bind(Box<[Node; 2]>),
    Loop {
        kind: Loop,
        over: Box<Node>,
        only_if: Option<Box<Node>>,
        body: Box<Node>,
    },
    Matches(Box<Node>, Regex),
    Call(&'static Function, Vec<Node>),
    Library(LibraryFunction, Vec<Node>),
    /// A field of a template, which an error names.
    Named(Arc<str>, Box<Node>),
}

#[derive(Debug)]
pub(super) enum Variable {
    Key,
    Value,
    Headers,
    Time,
    Trust,
    Kid,
    /// With just one attribute, if no other is read.
    Event(Option<Arc<str>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loop {
    All,
    Exists,
    ExistsOne,
    Map,
    Filter,
    SortBy,
}
