//! Makes an Avro datum of a value. It also takes what JSON has in place of a type, such as text for a timestamp.

use apache_avro::schema::{DecimalSchema, RecordField, RecordSchema, UnionSchema};
use apache_avro::types::Value as Datum;
use apache_avro::{BigDecimal, Days, Decimal, Duration, Millis, Months, Schema};
use bigdecimal::RoundingMode;

use super::read::MAX_DIGITS;
use super::{Avro, BRANCH, type_name, unit};
use crate::record::schema::{Misfit, duration_nanos, narrowed};
use crate::record::{Object, Value};

pub(super) fn datum(avro: &Avro, value: &Value, schema: &Schema) -> Result<Datum, Misfit> {
    match (avro.defined(schema), value) {
        (Schema::Union(union), _) => branch(avro, value, union),
        (Schema::Record(record), Value::Map(object)) => fields(avro, object, record),
        (Schema::Array(array), Value::List(items)) => {
            items.iter().map(|item| datum(avro, item, &array.items)).collect::<Result<_, _>>().map(Datum::Array)
        }
        (Schema::Map(map), Value::Map(object)) => {
            let entry = |(name, value): (&_, _)| Ok((str::to_owned(name), datum(avro, value, &map.types)?));
            object.iter().map(|(name, value)| entry((&**name, value))).collect::<Result<_, _>>().map(Datum::Map)
        }
        (schema, _) => scalar(value, schema).ok_or_else(|| misfit(value, schema)),
    }
}

fn misfit(value: &Value, schema: &Schema) -> Misfit {
    match (schema, value) {
        (Schema::Enum(it), Value::String(_)) => Misfit::no_symbol(it.symbols.iter().map(String::as_str)),
        (Schema::Decimal(it), _) if decimal(value).is_some() => {
            Misfit::out_of_range(&format!("decimal, which has {} digits, {} after the point", it.precision, it.scale))
        }
        (Schema::Int | Schema::Long, Value::Int(_) | Value::Uint(_)) | (Schema::Float, Value::Double(_)) => {
            Misfit::out_of_range(&type_name(schema))
        }
        _ => Misfit::not(&type_name(schema), value),
    }
}

fn scalar(value: &Value, schema: &Schema) -> Option<Datum> {
    let count =
        |nanos: Option<i128>| nanos.map(|nanos| nanos.div_euclid(unit(schema).unwrap_or(1))).or_else(|| value.whole());
    let instant = || i64::try_from(count(value.nanos())?).ok();
    Some(match (schema, value) {
        (Schema::Null, Value::Null) => Datum::Null,
        (Schema::Boolean, Value::Bool(truth)) => Datum::Boolean(*truth),
        (Schema::Int, _) => Datum::Int(value.whole()?.try_into().ok()?),
        (Schema::Long, _) => Datum::Long(value.whole()?.try_into().ok()?),
        (Schema::Float, _) => Datum::Float(narrowed(value)?),
        (Schema::Double, _) => Datum::Double(value.double()?),
        (Schema::String, Value::String(_) | Value::Timestamp(_) | Value::Duration(_)) => value.text().as_ref().into(),
        (Schema::Bytes, _) => Datum::Bytes(value.bytes()?),
        (Schema::Fixed(fixed), _) => Datum::Fixed(fixed.size, value.bytes().filter(|it| it.len() == fixed.size)?),
        (Schema::Enum(it), Value::String(text)) => {
            Datum::Enum(it.symbols.iter().position(|symbol| **symbol == **text)? as u32, text.to_string())
        }
        (Schema::Uuid(_), Value::String(text)) => Datum::Uuid(text.parse().ok()?),
        (Schema::Decimal(decimal), _) => Datum::Decimal(scaled(value, decimal)?),
        (Schema::BigDecimal, _) => Datum::BigDecimal(decimal(value)?),
        (Schema::Date, _) => {
            let midnight = || Value::from(format!("{}T00:00:00Z", value.text())).nanos();
            Datum::Date(count(value.nanos().or_else(midnight))?.try_into().ok()?)
        }
        (Schema::TimeMillis, _) => Datum::TimeMillis(count(duration_nanos(value))?.try_into().ok()?),
        (Schema::TimeMicros, _) => Datum::TimeMicros(count(duration_nanos(value))?.try_into().ok()?),
        (Schema::TimestampMillis, _) => Datum::TimestampMillis(instant()?),
        (Schema::TimestampMicros, _) => Datum::TimestampMicros(instant()?),
        (Schema::TimestampNanos, _) => Datum::TimestampNanos(instant()?),
        (Schema::LocalTimestampMillis, _) => Datum::LocalTimestampMillis(instant()?),
        (Schema::LocalTimestampMicros, _) => Datum::LocalTimestampMicros(instant()?),
        (Schema::LocalTimestampNanos, _) => Datum::LocalTimestampNanos(instant()?),
        (Schema::Duration(_), Value::Map(object)) => {
            let part = |name| u32::try_from(object.get(name)?.whole()?).ok();
            Datum::Duration(Duration::new(
                Months::new(part("months")?),
                Days::new(part("days")?),
                Millis::new(part("millis")?),
            ))
        }
        _ => return None,
    })
}

fn decimal(value: &Value) -> Option<BigDecimal> {
    let text = Some(value.text()).filter(|text| text.len() as u64 <= 2 * MAX_DIGITS)?;
    text.parse::<BigDecimal>().ok().filter(|it| it.fractional_digit_count().unsigned_abs() <= MAX_DIGITS)
}

/// The digits at the schema's scale, rounded to even, since a sum of doubles has stray ones.
fn scaled(value: &Value, schema: &DecimalSchema) -> Option<Decimal> {
    let scale = i64::try_from(schema.scale).ok().filter(|scale| scale.unsigned_abs() <= MAX_DIGITS)?;
    let rounded = decimal(value)?.with_scale_round(scale, RoundingMode::HalfEven);
    let fits = rounded.digits() <= schema.precision.get() as u64;
    Decimal::new(rounded.as_bigint_and_scale().0.to_signed_bytes_be()).ok().filter(|_| fits)
}

fn fields(avro: &Avro, object: &Object, record: &RecordSchema) -> Result<Datum, Misfit> {
    if let Some((name, _)) = object.iter().find(|(name, _)| !record.lookup.contains_key(&***name) && &***name != BRANCH)
    {
        return Err(Misfit::new("is not in the schema").within(name));
    }
    let each = record.fields.iter().map(|field| {
        let datum = match (given(object, field), &field.default) {
            (Some(value), _) => datum(avro, value, &field.schema),
            (None, Some(_)) => {
                avro.default_of(field).ok_or_else(|| Misfit::new("is missing, and its default does not fit"))
            }
            (None, None) => datum(avro, &Value::Null, &field.schema).map_err(|_| Misfit::new("is missing")),
        };
        Ok((field.name.clone(), datum.map_err(|why| why.within(&field.name))?))
    });
    each.collect::<Result<_, _>>().map(Datum::Record)
}

fn given<'v>(object: &'v Object, field: &RecordField) -> Option<&'v Value> {
    object.get(&field.name).or_else(|| field.aliases.iter().find_map(|alias| object.get(alias)))
}

/// The first branch that fits, with those of the value's own type tried first.
///
/// Of lists and maps only one branch is tried, as trying each at every depth would take exponential time.
fn branch(avro: &Avro, value: &Value, union: &UnionSchema) -> Result<Datum, Misfit> {
    let mut branches: Vec<(u32, &Schema)> = (0..).zip(union.variants().iter().map(|it| avro.defined(it))).collect();
    let size = |schema: &Schema| if let Schema::Record(record) = schema { record.fields.len() } else { usize::MAX };
    branches.sort_by_key(|(_, schema)| (!is_own_type(schema, value), size(schema)));
    if let (Value::Map(object), Some((_, Schema::Record(best)))) = (value, branches.first())
        && avro.has_twin(best, union)
        && object.get(BRANCH).is_none_or(|name| name.text() != best.name.fullname(None))
    {
        return Err(Misfit::new(format!("fits several of its union's records; give the full name of one as {BRANCH}")));
    }
    if branches.len() > 1 && !value.is_null() {
        branches.retain(|(_, schema)| !matches!(schema, Schema::Null));
    }
    if matches!(value, Value::List(_) | Value::Map(_)) {
        branches.truncate(1);
    }
    let mut first = None;
    for (index, schema) in branches {
        match datum(avro, value, schema) {
            Ok(datum) => return Ok(Datum::Union(index, datum.into())),
            Err(why) => first = first.or(Some(why)),
        }
    }
    Err(first.unwrap_or_else(|| Misfit::not("empty union", value)))
}

fn is_own_type(schema: &Schema, value: &Value) -> bool {
    match (schema, value) {
        (Schema::Record(record), Value::Map(object)) => {
            let name = object.get(BRANCH).filter(|_| !record.lookup.contains_key(BRANCH));
            let is_given = |field: &&RecordField| given(object, field).is_some();
            let is_optional = |field: &RecordField| field.default.is_some() || field.is_nullable();
            name.is_none_or(|name| name.text() == record.name.fullname(None))
                && record.fields.iter().filter(is_given).count() + name.iter().len() == object.iter().len()
                && record.fields.iter().all(|field| is_given(&field) || is_optional(field))
        }
        (Schema::Null, Value::Null)
        | (Schema::Int | Schema::Long, Value::Int(_) | Value::Uint(_))
        | (Schema::Double, Value::Double(_))
        | (Schema::String, Value::String(_))
        | (Schema::Bytes | Schema::Fixed(_), Value::Bytes(_))
        | (Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos, Value::Timestamp(_))
        | (Schema::TimeMillis | Schema::TimeMicros, Value::Duration(_))
        | (Schema::Array(_), Value::List(_))
        | (Schema::Map(_), Value::Map(_)) => true,
        _ => false,
    }
}
