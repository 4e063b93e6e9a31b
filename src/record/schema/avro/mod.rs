//! Avro. A union is its value, an enum its symbol, and a logical type what it stands for.

mod read;
mod write;

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordField, RecordSchema, ResolvedSchema, SchemaKind, UnionSchema};
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;

use super::SchemaText;
use crate::record::value::Allowance;
use crate::record::{Fields, Reason, Unfit, Value};
use crate::text::clip;

/// The most memory that the library may take for one record. Its own limit is 512 MiB.
const MAX_MEMORY: usize = 64 << 20;

/// The field that says which record of a union a value is, where its other fields do not.
const BRANCH: &str = "_type";

const NANOS_A_DAY: i128 = 86_400_000_000_000;

#[derive(Debug)]
pub(crate) struct Avro {
    /// It defines each type that it uses.
    root: Schema,
    names: HashMap<Name, Schema>,
}

impl Avro {
    pub(super) fn new(text: &str, imports: &[SchemaText]) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(MAX_MEMORY);
        let compile = || {
            let (mut root, others) = Schema::parse_str_with_list(text, imports.iter().map(|import| &import.text))?;
            root.denormalize(&others)?;
            let resolved = ResolvedSchema::new(&root)?;
            let names = resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
            Ok::<_, apache_avro::Error>(Self { root: root.clone(), names })
        };
        compile().map_err(|why| match why.details() {
            Details::ParseSchemaJson(why) => format!("it is not JSON: {why}"),
            _ => format!("it is no Avro schema: {why}"),
        })
    }

    /// Reads what was written with this schema, as `reader` has it.
    pub(super) fn read(&self, mut data: &[u8], reader: &Self) -> Result<Value, Unfit> {
        let datum = GenericDatumReader::builder(&self.root).build().and_then(|it| it.read_value(&mut data));
        let datum = datum.map_err(|why| unfit("it is not Avro of its schema", &why))?;
        if !data.is_empty() {
            return Err(Unfit::malformed(format!("it is not Avro of its schema: {} bytes are left over", data.len())));
        }
        read::Reader { writer: self, reader, allowance: &Allowance::default() }.value(
            datum,
            &self.root,
            &reader.root,
            0,
        )
    }

    pub(super) fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        let datum = write::datum(self, value, &self.root)?;
        let writer = GenericDatumWriter::builder(&self.root).validate(false).build();
        writer.and_then(|writer| writer.write_value_to_vec(datum)).map_err(|why| unfit("it is not Avro", &why).detail)
    }

    pub(super) fn fields(&self) -> Fields {
        self.fields_of(&self.root, &mut HashMap::new())
    }

    fn fields_of(&self, schema: &Schema, known: &mut HashMap<Name, Fields>) -> Fields {
        match schema {
            // Within itself a type is not known yet, and may have any.
            Schema::Ref { name } => known.get(name).cloned().unwrap_or_default(),
            Schema::Record(record) => {
                let each = record.fields.iter().map(|field| (&field.name, self.fields_of(&field.schema, known)));
                let fields = Fields::named(each.collect::<Vec<_>>());
                known.insert(record.name.clone(), fields.clone());
                fields
            }
            Schema::Array(array) => Fields::list(self.fields_of(&array.items, known)),
            Schema::Union(union) => {
                let branches = union.variants().iter().filter(|branch| !matches!(branch, Schema::Null));
                let is_twin = |branch| matches!(self.defined(branch), Schema::Record(it) if self.has_twin(it, union));
                let name = union.variants().iter().any(is_twin).then(|| Fields::named([(BRANCH, Fields::none())]));
                branches
                    .map(|branch| self.fields_of(branch, known))
                    .chain(name)
                    .reduce(|a, b| a.or(&b))
                    .unwrap_or_default()
            }
            Schema::Map(_) | Schema::Duration(_) => Fields::default(),
            _ => Fields::none(),
        }
    }

    /// True if another of a union's records has fields of the same names.
    fn has_twin(&self, record: &RecordSchema, union: &UnionSchema) -> bool {
        union.variants().iter().any(|branch| match self.defined(branch) {
            Schema::Record(other) if other.name != record.name && other.fields.len() == record.fields.len() => {
                other.fields.iter().all(|field| record.lookup.contains_key(&field.name))
            }
            _ => false,
        })
    }

    fn default_of(&self, field: &RecordField) -> Option<Datum> {
        Datum::try_from(field.default.clone()?).ok()?.resolve_with_names(&field.schema, &self.names).ok()
    }

    /// The schema that a name stands for.
    fn defined<'s>(&'s self, schema: &'s Schema) -> &'s Schema {
        if let Schema::Ref { name } = schema { self.names.get(name).unwrap_or(schema) } else { schema }
    }
}

fn unfit(what: &str, error: &apache_avro::Error) -> Unfit {
    let text = error.to_string();
    let (reason, why) = match error.details() {
        Details::MemoryAllocation { .. } | Details::DecodeRecursionLimit { .. } => (Reason::TooLarge, &*text),
        // The rest of the library's message may quote the record.
        _ => (Reason::Malformed, text.split([':', '(']).next().unwrap_or_default()),
    };
    Unfit::new(reason, format!("{what}: {}", clip(why, 200)))
}

fn type_name(schema: &Schema) -> String {
    schema.name().map_or_else(|| format!("{:?}", SchemaKind::from(schema)).to_lowercase(), |name| name.fullname(None))
}

/// The nanoseconds in a unit of a logical type of time.
fn unit(schema: &Schema) -> Option<i128> {
    match schema {
        Schema::Date => Some(NANOS_A_DAY),
        Schema::TimeMillis | Schema::TimestampMillis | Schema::LocalTimestampMillis => Some(1_000_000),
        Schema::TimeMicros | Schema::TimestampMicros | Schema::LocalTimestampMicros => Some(1_000),
        Schema::TimestampNanos | Schema::LocalTimestampNanos => Some(1),
        _ => None,
    }
}
