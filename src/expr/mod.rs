//! CEL expressions over records.
//!
//! The `cel` crate parses them, and has the functions of text, time and numbers. The tree is walked here, because an
//! evaluation must keep maps in order, mix integers with doubles, and count memory as well as steps.

mod budget;
mod compile;
mod evaluate;
mod functions;
mod library;
mod operators;
mod template;
#[cfg(test)]
mod tests;
mod tree;

use self::compile::Compiler;
use self::evaluate::Evaluation;
pub use self::template::Template;
use self::tree::Node;
use crate::api::{Incoming, Setup};
use crate::record::{Fields, Reason, Unfit, Value};

/// A compiled [`Template`].
#[derive(Debug)]
pub struct Expression {
    node: Node,
    fields: Fields,
    /// The step and the option, for dead letters.
    place: String,
    reads_unsigned: bool,
    reads_time: bool,
}

impl Expression {
    /// Compiles the template of a step's `option`. If the step passes an error on, it is shown with its line and column.
    pub fn new(template: &Template, option: &str, setup: &Setup) -> Result<Self, String> {
        Self::compile(Compiler::new(setup), template, option, setup)
    }

    /// Compiles one that sees only these variables, and no record. Give their values to
    /// [`evaluate_with`](Self::evaluate_with).
    pub fn with_variables(
        template: &Template,
        option: &str,
        setup: &Setup,
        variables: &[(&str, &Fields)],
    ) -> Result<Self, String> {
        Self::compile(Compiler::with_variables(setup, variables), template, option, setup)
    }

    fn compile(mut compiler: Compiler, template: &Template, option: &str, setup: &Setup) -> Result<Self, String> {
        let (node, fields) = compiler.template(template).map_err(|why| format!("{option}: {why}"))?;
        let Compiler { reads_unsigned, reads_time, .. } = compiler;
        Ok(Self { node, fields, place: format!("{}: {option}", setup.place()), reads_unsigned, reads_time })
    }

    /// As [`new`](Self::new), for an option that means nothing when it is left empty.
    pub fn required(template: &Template, option: &str, setup: &Setup) -> Result<Self, String> {
        match template.0 {
            Value::Null => Err(format!("{option}: it is empty; write an expression")),
            _ => Self::new(template, option, setup),
        }
    }

    /// Its value for a record. An error names the step and the option.
    pub fn evaluate(&self, incoming: &Incoming) -> Result<Value, Unfit> {
        Evaluation::new(Some(incoming), Vec::new()).result(&self.node).map_err(|why| why.of(&self.place))
    }

    /// Its value for those of its variables, in their order.
    ///
    /// # Panics
    /// If it was compiled with more variables.
    pub fn evaluate_with(&self, values: Vec<Value>) -> Result<Value, Unfit> {
        Evaluation::new(None, values).result(&self.node).map_err(|why| why.of(&self.place))
    }

    /// Whether it holds for a record. Null counts as false.
    pub fn holds(&self, incoming: &Incoming) -> Result<bool, Unfit> {
        match self.evaluate(incoming)? {
            Value::Bool(truth) => Ok(truth),
            Value::Null => Ok(false),
            other => Err(self.unfit(&other, "true or false")),
        }
    }

    /// The cause of a dead letter when it gave something other than what is `wanted`.
    pub fn unfit(&self, given: &Value, wanted: &str) -> Unfit {
        Unfit::new(Reason::Expression, format!("it gives {}, not {wanted}", given.described())).of(&self.place)
    }

    /// True if it reads nothing of this record but what a signature covers, so that its result may keep the verdict.
    pub fn is_covered(&self, incoming: &Incoming) -> bool {
        !self.reads_unsigned && (!self.reads_time || incoming.is_time_covered())
    }

    /// True if it is covered for no record.
    pub fn reads_unsigned(&self) -> bool {
        self.reads_unsigned
    }

    /// What is known of the fields of its values.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }
}
