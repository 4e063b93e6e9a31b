//! Builds each step from its options, once it is known what its inputs give.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::builder::IN_CODE;
use super::spec::Spec;
use super::stages::{Front, Logic, Stages};
use super::yaml::{self, Node, Problem, Value};
use super::{Findings, Registry, names, wiring};
use crate::api::{Profile, Setup, Shape};
use crate::engine::{AnyProcessor, Binding, Gate, Meaning, Plan, Step, Stream};
use crate::text::{advice, nearest, quote};

/// For each step that does not simply merge its inputs.
pub(super) type Fronts = BTreeMap<String, Entrances>;

/// The processors in front of a step, by index.
#[derive(Default)]
pub(super) struct Entrances {
    /// Of its first input.
    pub first: Option<usize>,
    /// Of all.
    pub all: Option<usize>,
    pub is_join: bool,
}

/// A step's logic, with its `frames` and its `was` if it has those keys.
type Built = (Stages, Option<bool>, Option<String>);

/// Adds the steps in the order of the file. `None` if any could not be built.
pub(super) fn add(spec: &Spec, registry: &Registry, plan: &mut Plan, findings: &mut Findings) -> Option<Fronts> {
    let (steps, feeders) = (&spec.processors.0, wiring::feeders(spec));
    let mut built: Vec<Option<Option<Built>>> = vec![None; steps.len()];
    let is_left = |built: &[Option<_>], index: &usize| built[*index].is_none();
    // What is left at the end lies on a cycle or behind one, which the wiring reports.
    while let Some(index) = {
        let mut left = (0..steps.len()).filter(|index| is_left(&built, index));
        let is_ready = |index: &usize| !feeders[*index].iter().flatten().any(|feeder| is_left(&built, feeder));
        left.clone().find(is_ready).or(left.next())
    } {
        let (name, step) = &steps[index];
        let shape = |(input, feeder): (&String, &Option<usize>)| match feeder {
            Some(feeder) => Some(built[*feeder].as_ref()?.as_ref()?.0.shape.clone()),
            None => plan.sources.iter().find(|source| source.stream.name == *input).map(|it| it.stream.shape.clone()),
        };
        let shapes: Vec<Option<Shape>> = step.inputs.iter().zip(&feeders[index]).map(shape).collect();
        let tables = shapes.iter().flatten().filter(|shape| shape.is_table).count();
        let whole = |(input, feeder): (&String, &Option<usize>)| match feeder {
            Some(_) if !input.contains('.') => format!("{input}.out"),
            _ => input.clone(),
        };
        let inputs = step.inputs.iter().zip(&feeders[index]).map(whole);
        let setup = Setup {
            inputs: inputs.zip(shapes.iter().cloned().map(Option::unwrap_or_default)).collect(),
            application: spec.application.clone(),
            name: name.clone(),
            has_siblings: steps.iter().any(|(other, it)| other != name && it.kind == step.kind),
            roles: spec.keys.as_ref().map(|keys| keys.roles.clone()),
            is_mixed: (1..shapes.iter().flatten().count()).contains(&tables),
            input: shapes.into_iter().map(Option::unwrap_or_default).reduce(Shape::merge).unwrap_or_default(),
            ..Setup::default()
        };
        built[index] = Some(stages(&step.kind, &setup, registry, findings));
    }

    let (mut fronts, mut taken_over) = (Fronts::new(), BTreeMap::new());
    for ((name, step), built) in steps.iter().zip(built) {
        let (Stages { logic, before, first, is_join, shape, terms }, frames, was) = built??;
        let ty = &registry.types[&step.kind];
        let (kind, profile) = (ty.label.clone().unwrap_or(step.kind.clone()), ty.profile.clone());
        let frames = frames.unwrap_or(profile.takes_frames || logic.is_router());
        if let Some(was) = &was {
            let why = match taken_over.insert(was.clone(), name) {
                _ if steps.iter().any(|(other, _)| other == was) => {
                    Some(format!("{was} is still in the file; take it out"))
                }
                Some(other) => Some(format!("{other} takes that state over already")),
                None => names::name_fault(was),
            };
            why.into_iter().for_each(|why| findings.error(&["processors", name, "was"], why));
        }
        // The type of a step that was given in code has the step's name in it.
        let type_name = if kind.ends_with(IN_CODE) { IN_CODE } else { &kind };
        let common = Common { name, was: was.as_deref(), kind: &kind, type_name, frames };
        let mut add_front = |suffix: &str, logic: Arc<dyn AnyProcessor>, gate: Option<Gate>, plan: &mut Plan| {
            let front = common.step(Some(suffix), logic.clone());
            if steps.iter().any(|(other, _)| *other == front.name) {
                findings
                    .error(&["processors", &front.name], format!("step {name} needs this name for itself; rename one"));
            }
            let ports = ports(&front.name, &Logic::Processor(logic), &Shape::default(), findings);
            plan.processors.push(Step { ports, gate, ..front });
            plan.processors.len() - 1
        };
        let first = first.and_then(|(suffix, front)| match (front, before.as_ref().map(|(_, it)| it), &logic) {
            (Front::Processor(logic), ..) => Some(add_front(suffix, logic, None, plan)),
            (Front::Gate(grace), Some(next), _) | (Front::Gate(grace), None, Logic::Processor(next)) => {
                Some(add_front(suffix, next.clone(), Some(Gate { processor: plan.processors.len() + 1, grace }), plan))
            }
            (Front::Gate(_), None, Logic::Stateless(..)) => None,
        });
        let all = before.map(|(suffix, logic)| add_front(suffix, logic, None, plan));
        if is_join || all.is_some() {
            fronts.insert(name.clone(), Entrances { first, all, is_join });
        }
        let ports = ports(name, &logic, &shape, findings);
        match logic {
            Logic::Processor(logic) => {
                let mut own = Step { ports, profile, ..common.step(None, logic) };
                own.meaning.options = terms;
                own.meaning
                    .sides
                    .extend(step.inputs.iter().filter(|_| is_join).map(|it| it.trim_end_matches(".out").into()));
                plan.processors.push(own);
            }
            Logic::Stateless(logic, _) => plan.stateless.push(Step { ports, profile, ..common.step(None, logic) }),
        }
    }
    Some(fronts)
}

/// What the stages of one step share.
struct Common<'a> {
    name: &'a str,
    was: Option<&'a str>,
    kind: &'a str,
    type_name: &'a str,
    frames: bool,
}

impl Common<'_> {
    /// The step itself, or the stage with this suffix, as yet without ports.
    fn step<L: ?Sized>(&self, suffix: Option<&str>, logic: Arc<L>) -> Step<L> {
        let with = |text: &str, gap: char| suffix.map_or(text.to_owned(), |suffix| format!("{text}{gap}{suffix}"));
        let (name, was) = (with(self.name, '-'), self.was.map(|was| with(was, '-')));
        let store = was.clone().unwrap_or(name.clone());
        Step {
            name,
            kind: with(self.kind, ' '),
            logic,
            ports: Vec::new(),
            frames: self.frames,
            profile: Profile::default(),
            gate: None,
            part_of: self.name.to_owned(),
            was,
            meaning: Meaning { kind: Some(with(self.type_name, ' ')), ..Meaning::default() },
            binding: Binding { first_name: store.clone(), store, ..Binding::default() },
        }
    }
}

fn stages(kind: &str, setup: &Setup, registry: &Registry, findings: &mut Findings) -> Option<Built> {
    let name = setup.name();
    let Some(ty) = registry.types.get(kind) else {
        let why = format!("unknown type {}; {}", quote(kind), advice(kind, &registry.names()));
        findings.error(&["processors", name, "type"], why);
        return None;
    };
    let (line, node) = findings.root.child("processors")?.1.child(name)?;
    let build = |without: &[&str]| {
        let options = node.entries().iter().filter(|entry| !without.contains(&entry.key.as_str()));
        (ty.build)(&yaml::Node { line, column: 0, value: Value::Map(options.cloned().collect()) }, setup)
    };
    // A type with an option of its own called `frames` or `was` keeps it, whatever it holds.
    let mut without = vec!["type", "inputs"];
    let stages = loop {
        match build(&without) {
            Err(problem) if let Some(key) = ["frames", "was"].into_iter().find(|key| problem.is_unknown_key(key)) => {
                without.push(key)
            }
            outcome => break outcome,
        }
    };
    let built = stages.and_then(|stages| {
        let frames = node.child("frames").map(|(_, it)| it.read::<bool>().map_err(|problem| problem.under("frames")));
        let frames = if without.contains(&"frames") { frames.transpose()? } else { frames.and_then(Result::ok) };
        let was = node.child("was").filter(|_| without.contains(&"was"));
        Ok((stages, frames, was.map(|(_, it)| it.read().map_err(|problem| problem.under("was"))).transpose()?))
    });
    built.map_err(|problem| findings.blame(["processors", name], problem, setup)).ok()
}

fn ports(step: &str, logic: &Logic, shape: &Shape, findings: &mut Findings) -> Vec<Stream> {
    let ports = logic.ports();
    for (index, port) in ports.iter().enumerate() {
        let repeated = || ports[..index].contains(port).then(|| format!("{port} is there twice; rename one"));
        if let Some(why) = names::name_fault(port).or_else(repeated) {
            findings.error(&["processors", step], format!("of its ports, {why}"));
        }
    }
    ports
        .iter()
        .map(|port| Stream { name: format!("{step}.{port}"), shape: shape.clone(), targets: Vec::new() })
        .collect()
}

/// A slip for a key that each step needs, which would pass for one of its options.
pub(super) fn misspelt_key(root: &Node) -> Option<Problem> {
    let (_, steps) = root.child("processors")?;
    steps.entries().iter().find_map(|step| {
        let lacked = Vec::from_iter(["type", "inputs"].into_iter().filter(|key| step.node.child(key).is_none()));
        let (slip, key) = step.node.entries().iter().find_map(|it| Some((&it.key, nearest(&it.key, &lacked)?)))?;
        Some(root.problem(&["processors", &step.key, slip], format!("unknown key; did you mean {key}?")))
    })
}
