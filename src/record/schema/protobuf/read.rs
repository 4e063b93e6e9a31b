//! Makes a value of a Protobuf message.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, ReflectMessage, Value as Datum};

use super::{WellKnown, well_known};
use crate::record::schema::widened;
use crate::record::value::Allowance;
use crate::record::{Unfit, Value};

pub(super) fn message(message: &DynamicMessage, allowance: &Allowance, depth: usize) -> Result<Value, Unfit> {
    let descriptor = message.descriptor();
    let read = |field: &FieldDescriptor, depth| match message.has_field(field) || !field.supports_presence() {
        true => value(&message.get_field(field), &field.kind(), allowance, depth),
        false => allowance.take(depth).map(|()| Value::Null),
    };
    let nanos = || {
        let part =
            |number| message.get_field_by_number(number).and_then(|it| it.as_i64().or(it.as_i32().map(i64::from)));
        i128::from(part(1).unwrap_or(0)) * 1_000_000_000 + i128::from(part(2).unwrap_or(0))
    };
    match well_known(&descriptor) {
        Some(WellKnown::Timestamp) => {
            Value::of_nanos(nanos()).ok_or_else(|| Unfit::malformed("it has a time outside the years 0 to 9999"))
        }
        Some(WellKnown::Duration) => Ok(Value::Duration(nanos())),
        Some(WellKnown::Wrapper) => descriptor.fields().next().map_or(Ok(Value::Null), |field| read(&field, depth)),
        Some(WellKnown::Value) => message.fields().next().map_or(Ok(Value::Null), |(field, _)| read(&field, depth)),
        None => {
            let each = descriptor.fields().map(|field| Ok((field.name().to_owned(), read(&field, depth + 1)?)));
            Ok(Value::map(each.collect::<Result<Vec<_>, Unfit>>()?))
        }
    }
}

fn value(datum: &Datum, kind: &Kind, allowance: &Allowance, depth: usize) -> Result<Value, Unfit> {
    allowance.take(depth)?;
    Ok(match datum {
        Datum::Bool(truth) => Value::Bool(*truth),
        Datum::I32(number) => Value::Int((*number).into()),
        Datum::U32(number) => Value::Int((*number).into()),
        Datum::I64(number) => Value::Int(*number),
        Datum::U64(number) => (*number).into(),
        Datum::F32(number) => widened(*number),
        Datum::F64(number) => Value::Double(*number),
        Datum::String(text) => text.as_str().into(),
        Datum::Bytes(bytes) => Value::Bytes(bytes[..].into()),
        Datum::EnumNumber(_) if kind.as_enum().is_some_and(|it| it.full_name() == NULL_VALUE) => Value::Null,
        Datum::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => known.name().into(),
            None => Value::Int((*number).into()),
        },
        Datum::Message(inner) => message(inner, allowance, depth)?,
        Datum::List(items) => {
            items.iter().map(|item| value(item, kind, allowance, depth + 1)).collect::<Result<_, _>>()?
        }
        Datum::Map(entries) => {
            let kind = kind.as_message().map_or(Kind::Bytes, |entry| entry.map_entry_value_field().kind());
            let mut entries = Vec::from_iter(entries);
            entries.sort_unstable_by_key(|(key, _)| *key);
            let each = entries.into_iter().map(|(key, datum)| {
                let name = value(&key.clone().into(), &kind, allowance, depth)?.text().into_owned();
                Ok((name, value(datum, &kind, allowance, depth + 1)?))
            });
            Value::map(each.collect::<Result<Vec<_>, Unfit>>()?)
        }
    })
}

const NULL_VALUE: &str = "google.protobuf.NullValue";
