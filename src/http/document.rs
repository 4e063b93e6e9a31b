//! The OpenAPI document, which is also the table of routes. So no route or parameter can be missing from it.

use actix_web::http::Method;
use serde_json::{Value, json};

use super::Problem;
use super::access::Need;
use super::routes::Registered;
use super::server::{decode, head};
use crate::api::Query;
use crate::topology::{Topology, yaml};

/// The longest key that a processor can have.
const MAX_KEY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handler {
    Page,
    Health,
    Readiness,
    Metrics,
    Document,
    Tasks,
    Instances,
    Held,
    Topology,
    View,
    List,
    Table,
    Keys,
    /// The [`Routes`](super::Routes) of this index.
    Added(usize),
}

#[derive(Debug)]
pub(super) struct Operation {
    pub id: String,
    pub handler: Handler,
    method: Method,
    /// What its path has before the first variable, and after the last.
    prefix: String,
    suffix: String,
    variables: usize,
    /// The type of processor that its path names.
    pub kind: Option<String>,
    /// Each parameter of the query, with its values if they are few.
    pub parameters: Vec<(String, Vec<Value>)>,
    /// What a token for some keys must be able to do. With none, no such token reaches it.
    pub permission: Option<String>,
    /// An unknown parameter is no error, since the first release let it pass.
    pub is_lenient: bool,
}

pub(super) struct Document {
    pub json: Value,
    /// Those that fit fewest paths first.
    pub operations: Vec<Operation>,
}

impl Document {
    pub fn of(topology: &Topology) -> Self {
        let mut json = read(include_str!("openapi.yaml"));
        json["info"]["version"] = env!("CARGO_PKG_VERSION").into();
        let (routes, mut owners) = (&topology.plan.routes, Vec::new());
        for (index, added) in topology.extensions.of::<Registered>().enumerate() {
            let (text, schemas) = (added.document)();
            let own = read(text);
            owners.extend(own["paths"].as_object().into_iter().flatten().map(|(path, _)| (path.clone(), index)));
            merge(&mut json, own);
            merge(&mut json, json!({"components": {"schemas": schemas}}));
        }
        for kind in routes {
            add_routes_of(kind, &mut json);
        }
        let mut operations = Vec::new();
        for (path, methods) in json["paths"].as_object().into_iter().flatten() {
            let kind =
                path.strip_prefix("/v1/").map(|rest| head(rest).0).filter(|it| routes.iter().any(|own| own == it));
            let owner = owners.iter().find(|(own, _)| own == path).map(|(_, index)| *index);
            let each = methods.as_object().into_iter().flatten();
            operations.extend(each.map(|(method, it)| Operation::new(path, method, it, (kind, owner), &json)));
        }
        operations.sort_by_key(|it| (it.variables > 0, it.suffix.is_empty(), usize::MAX - it.variables));
        Self { json, operations }
    }

    /// A request's operation, and the part of its path that is variables. A list with a `key` is that key's view.
    pub fn find<'p>(&self, method: &Method, path: &'p str, has_key: bool) -> Result<(&Operation, &'p str), Problem> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let find =
            |path| self.operations.iter().filter(|it| it.method == method).find(|it| it.variables_in(path).is_some());
        let Some(found) = find(path) else {
            let why = "this route does not take that method; /v1/openapi.json has those that do";
            return Err(if method == Method::GET {
                Problem::not_found("no such route")
            } else {
                Problem::new(405, why)
            });
        };
        let is_view = |it: &&Operation| it.handler == Handler::View && it.kind == found.kind;
        let view = self.operations.iter().find(is_view).filter(|_| has_key && found.handler == Handler::List);
        Ok((view.unwrap_or(found), found.variables_in(path).unwrap_or_default()))
    }

    /// The operation that says which parameters another has for a processor of this type. `None` if nothing does.
    pub fn described<'d>(&'d self, operation: &'d Operation, kind: Option<&str>) -> Option<&'d Operation> {
        if !matches!(operation.handler, Handler::View | Handler::List) {
            return Some(operation);
        }
        self.of_type(operation.handler, kind?)
    }

    /// The view or the list of a type, if its own document has that.
    pub fn of_type(&self, handler: Handler, kind: &str) -> Option<&Operation> {
        let is_it = |it: &&Operation| it.handler == handler && it.kind.as_deref() == Some(kind);
        self.operations.iter().find(is_it).filter(|it| !it.id.starts_with(UNDESCRIBED))
    }
}

/// What the ids begin with of a type's view and list, where it has no document of them.
const UNDESCRIBED: &str = "any.";

fn add_routes_of(kind: &str, json: &mut Value) {
    for (general, own) in [("/v1/processors/{name}", ""), ("/v1/processors/{name}/{key}", "/{key}")] {
        let is_own = |path: &String| {
            let rest = path.strip_prefix(&format!("/v1/{kind}"));
            rest.is_some_and(|rest| {
                if own.is_empty() { rest.is_empty() } else { rest.starts_with("/{") && rest.ends_with('}') }
            })
        };
        if !json["paths"].as_object().is_some_and(|paths| paths.keys().any(is_own)) {
            let mut operation = json["paths"][general]["get"].clone();
            operation["operationId"] = format!("{UNDESCRIBED}{kind}{}", own.replace("/{key}", ".view")).into();
            operation["parameters"][0] = json!({"$ref": "#/components/parameters/processor"});
            json["paths"][format!("/v1/{kind}{own}")] = json!({"get": operation});
        }
    }
}

fn read(text: &str) -> Value {
    yaml::parse(text)
        .and_then(|node| node.read())
        .unwrap_or_else(|why| panic!("an OpenAPI document is not YAML: {why}"))
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| merge(fields.entry(name).or_insert(Value::Null), value));
        }
        (into, more) => *into = more,
    }
}

impl Operation {
    /// `owner` is the index of the routes whose document has it.
    fn new(path: &str, method: &str, own: &Value, (kind, owner): (Option<&str>, Option<usize>), whole: &Value) -> Self {
        let (id, variables) = (own["operationId"].as_str().unwrap_or_default(), path.matches('{').count());
        let suffix = path.rsplit_once('}').map_or("", |(_, suffix)| suffix);
        let handler = match (id, kind, owner) {
            (_, Some(_), _) if variables == 0 => Handler::List,
            (_, Some(_), _) if suffix.is_empty() => Handler::View,
            (_, Some(_), Some(index)) => Handler::Added(index),
            ("page", ..) => Handler::Page,
            ("health", ..) => Handler::Health,
            ("readiness", ..) => Handler::Readiness,
            ("metrics", ..) => Handler::Metrics,
            ("openapi" | "openapi.root", ..) => Handler::Document,
            ("tasks", ..) => Handler::Tasks,
            ("instances", ..) => Handler::Instances,
            ("held", ..) => Handler::Held,
            ("topology", ..) => Handler::Topology,
            ("view", ..) => Handler::View,
            ("list", ..) => Handler::List,
            ("row" | "rows", ..) => Handler::Table,
            ("keys", ..) => Handler::Keys,
            _ => panic!("the path {path} is not under /v1/TYPE, for a type whose profile has a route"),
        };
        let parameters = own["parameters"].as_array().into_iter().flatten().filter_map(|it| {
            let it = it["$ref"].as_str().and_then(|to| whole.pointer(to.strip_prefix('#')?)).unwrap_or(it);
            let name = it["name"].as_str().filter(|_| it["in"] == "query")?;
            let truths = || (it["schema"]["type"] == "boolean").then(|| vec![true.into(), false.into()]);
            Some((name.to_owned(), it["schema"]["enum"].as_array().cloned().or_else(truths).unwrap_or_default()))
        });
        Self {
            id: id.to_owned(),
            handler,
            method: if method == "post" { Method::POST } else { Method::GET },
            prefix: path.split('{').next().unwrap_or_default().to_owned(),
            suffix: suffix.to_owned(),
            variables,
            kind: kind.map(str::to_owned),
            parameters: parameters.collect(),
            permission: own["x-permission"].as_str().map(str::to_owned),
            is_lenient: own["x-lenient"] == true,
        }
    }

    /// The last variable takes all that is left, slashes too.
    fn variables_in<'p>(&self, path: &'p str) -> Option<&'p str> {
        let rest = path.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        let fits = match (self.variables, &self.kind) {
            (0, _) => rest.is_empty(),
            (1, Some(_)) => true,
            (1, None) => !rest.is_empty() && !rest.contains('/'),
            _ => rest.contains('/'),
        };
        fits.then_some(rest)
    }

    /// The key that a request names. It may come as `?key=`, since browsers and proxies rewrite a path with `..` or `%2F`.
    pub fn key(&self, variables: &str, query: &mut Query) -> Result<Option<String>, Problem> {
        if !matches!(self.handler, Handler::View | Handler::Added(_) | Handler::Table) {
            return Ok(None);
        }
        let in_path = if self.kind.is_some() { variables } else { head(variables).1 };
        let key = if in_path.is_empty() { query.remove("key") } else { Some(decode(in_path)?) };
        if self.handler != Handler::Table && key.as_ref().is_none_or(|key| key.is_empty() || key.len() > MAX_KEY) {
            return Err(Problem::bad_request(format!("name a key of 1 to {MAX_KEY} bytes, in the path or as ?key=")));
        }
        Ok(key)
    }

    pub fn need(&self, key: Option<&str>) -> Need {
        let on = self.kind.clone().zip(key.map(str::to_owned));
        Need { scoped: self.permission.clone().zip(on), writes: self.method != Method::GET }
    }
}
