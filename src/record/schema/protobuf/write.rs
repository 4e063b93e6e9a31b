//! Makes a Protobuf message of a value. It also takes what JSON has in place of a type, such as text for a timestamp.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Datum};

use super::{WellKnown, well_known};
use crate::record::Value;
use crate::record::schema::{Misfit, duration_nanos, narrowed};

const SECOND: i128 = 1_000_000_000;

pub(super) fn message(value: &Value, descriptor: &MessageDescriptor) -> Result<DynamicMessage, Misfit> {
    let (mut message, misfit) = (DynamicMessage::new(descriptor.clone()), || Misfit::not(descriptor.name(), value));
    let number = |number: i128| Value::of_integer(number).ok_or_else(misfit);
    let numbered = match (well_known(descriptor), value) {
        (Some(WellKnown::Timestamp), _) => {
            let nanos = value.nanos().ok_or_else(misfit)?;
            vec![(1, number(nanos.div_euclid(SECOND))?), (2, number(nanos.rem_euclid(SECOND))?)]
        }
        (Some(WellKnown::Duration), _) => {
            let nanos = duration_nanos(value).ok_or_else(misfit)?;
            vec![(1, number(nanos / SECOND)?), (2, number(nanos % SECOND)?)]
        }
        (Some(WellKnown::Wrapper), _) => vec![(1, value.clone())],
        (Some(WellKnown::Value), _) => vec![match value {
            Value::Null => (1, Value::Int(0)),
            Value::Int(_) | Value::Uint(_) | Value::Double(_) => (2, value.clone()),
            Value::Bool(_) => (4, value.clone()),
            Value::Map(_) => (5, value.clone()),
            Value::List(_) => (6, value.clone()),
            _ => (3, value.text().as_ref().into()),
        }],
        (None, Value::Map(object)) => {
            for (name, value) in object.iter() {
                let field = descriptor.get_field_by_name(name).or_else(|| descriptor.get_field_by_json_name(name));
                let field = field.ok_or_else(|| Misfit::new("is not in the schema"));
                field.and_then(|field| set(&mut message, &field, value)).map_err(|why| why.within(name))?;
            }
            Vec::new()
        }
        (None, _) => return Err(misfit()),
    };
    for (number, value) in numbered {
        set(&mut message, &descriptor.get_field(number).ok_or_else(misfit)?, &value)?;
    }
    match descriptor.fields().find(|field| field.is_required() && !message.has_field(field)) {
        Some(field) => Err(Misfit::new("is missing").within(field.name())),
        None => Ok(message),
    }
}

/// Null leaves the field unset.
fn set(message: &mut DynamicMessage, field: &FieldDescriptor, value: &Value) -> Result<(), Misfit> {
    let datum = match (value, field.kind()) {
        (Value::Null, _) => return Ok(()),
        (Value::Map(object), Kind::Message(entry)) if field.is_map() => {
            let (key, kind) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let each = object.iter().map(|(name, value)| {
                let name = if key == Kind::String {
                    Value::String(name.clone())
                } else {
                    Value::of_json(name).unwrap_or_default()
                };
                let key = one(&name, &key).ok().and_then(Datum::into_map_key);
                Ok((
                    key.ok_or_else(|| Misfit::new("has a name that does not fit the schema's keys"))?,
                    one(value, &kind)?,
                ))
            });
            Datum::Map(each.collect::<Result<_, Misfit>>()?)
        }
        (Value::List(items), kind) if field.is_list() => {
            Datum::List(items.iter().map(|item| one(item, &kind)).collect::<Result<_, _>>()?)
        }
        _ if field.is_map() => return Err(Misfit::not("map", value)),
        _ if field.is_list() => return Err(Misfit::not("repeated field", value)),
        (_, kind) => one(value, &kind)?,
    };
    let rival = field.containing_oneof().and_then(|oneof| oneof.fields().find(|other| message.has_field(other)));
    if let Some(rival) = rival {
        return Err(Misfit::new(format!("and {} are of one oneof, so one must be null", rival.name())));
    }
    message.try_set_field(field, datum).map_err(|_| Misfit::not("field", value))
}

fn one(value: &Value, kind: &Kind) -> Result<Datum, Misfit> {
    fn whole<T: TryFrom<i128>>(value: &Value) -> Option<T> {
        value.whole()?.try_into().ok()
    }
    let datum = match (kind, value) {
        (Kind::Message(descriptor), _) => return message(value, descriptor).map(Datum::Message),
        (Kind::Double, _) => value.double().map(Datum::F64),
        (Kind::Float, _) => narrowed(value).map(Datum::F32),
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => whole(value).map(Datum::I32),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, _) => whole(value).map(Datum::I64),
        (Kind::Uint32 | Kind::Fixed32, _) => whole(value).map(Datum::U32),
        (Kind::Uint64 | Kind::Fixed64, _) => whole(value).map(Datum::U64),
        (Kind::Bool, Value::Bool(truth)) => Some(Datum::Bool(*truth)),
        (Kind::String, Value::String(_) | Value::Timestamp(_) | Value::Duration(_)) => {
            Some(Datum::String(value.text().into()))
        }
        (Kind::Bytes, _) => value.bytes().map(|bytes| Datum::Bytes(bytes.into())),
        (Kind::Enum(it), Value::String(name)) => it.get_value_by_name(name).map(|it| Datum::EnumNumber(it.number())),
        (Kind::Enum(_), _) => whole(value).map(Datum::EnumNumber),
        _ => None,
    };
    datum.ok_or_else(|| match (kind, value) {
        (Kind::Enum(it), Value::String(_)) => Misfit::no_symbol(Vec::from_iter(it.values()).iter().map(|it| it.name())),
        (Kind::Bool | Kind::String | Kind::Bytes, _) => Misfit::not(&format!("{kind:?}"), value),
        (_, Value::Int(_) | Value::Uint(_)) | (Kind::Float, Value::Double(_)) => {
            Misfit::out_of_range(&format!("{kind:?}"))
        }
        _ => Misfit::not(&format!("{kind:?}"), value),
    })
}
