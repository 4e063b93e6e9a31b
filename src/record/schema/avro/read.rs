//! Makes a value of an Avro datum, in the shape of the reader's schema.
//!
//! The library's own resolution does not see the writer's schema, so it mistakes unions' branches and decimals' scales.

use apache_avro::schema::{RecordSchema, SchemaKind, UnionSchema};
use apache_avro::types::Value as Datum;
use apache_avro::{BigDecimal, Schema};

use super::{Avro, BRANCH, unit};
use crate::record::schema::widened;
use crate::record::value::Allowance;
use crate::record::{Reason, Unfit, Value};

/// The most digits of a decimal, and the most by which its point may be moved.
pub(super) const MAX_DIGITS: u64 = 1_000;

pub(super) struct Reader<'a> {
    pub writer: &'a Avro,
    pub reader: &'a Avro,
    pub allowance: &'a Allowance,
}

impl Reader<'_> {
    pub fn value(&self, datum: Datum, written: &Schema, wanted: &Schema, depth: usize) -> Result<Value, Unfit> {
        let (written, wanted) = (self.writer.defined(written), self.reader.defined(wanted));
        match (datum, written, wanted) {
            (Datum::Union(index, datum), Schema::Union(union), _) => {
                let branch = union.variants().get(index as usize).ok_or_else(|| mismatch(written, wanted))?;
                self.value(*datum, branch, wanted, depth)
            }
            (datum, _, Schema::Union(union)) => self.branch(datum, written, union, depth),
            (datum, ..) => self.allowance.take(depth).and_then(|()| self.single(datum, written, wanted, depth)),
        }
    }

    /// Reads it as the branch of the same type, or else as the first that it can be promoted to.
    fn branch(&self, datum: Datum, written: &Schema, union: &UnionSchema, depth: usize) -> Result<Value, Unfit> {
        let branches = || union.variants().iter().map(|branch| self.reader.defined(branch));
        let is_named_so = |branch: &Schema| {
            let names =
                branch.aliases().into_iter().flatten().map(|it| it.name()).chain(branch.name().map(|it| it.name()));
            written.name().is_some_and(|own| names.into_iter().any(|name| name == own.name()))
        };
        let of_its_kind = || branches().filter(|branch| SchemaKind::from(*branch) == SchemaKind::from(written));
        let same =
            of_its_kind().find(|it| it.name() == written.name()).or_else(|| of_its_kind().find(|it| is_named_so(it)));
        match (same, datum) {
            (Some(Schema::Record(record)), datum) if self.reader.has_twin(record, union) => {
                let Value::Map(fields) = self.value(datum, written, same.unwrap_or(written), depth)? else {
                    return Err(no_branch(written));
                };
                let name = (BRANCH.into(), record.name.fullname(None).into());
                Ok(Value::map(fields.iter().map(|(name, value)| (name.clone(), value.clone())).chain([name])))
            }
            (Some(branch), datum) => self.value(datum, written, branch, depth),
            (None, Datum::Record(_) | Datum::Array(_) | Datum::Map(_) | Datum::Enum(..)) => Err(no_branch(written)),
            (None, datum) => {
                self.allowance.take(depth)?;
                branches()
                    .find_map(|branch| scalar(datum.clone(), written, branch).ok())
                    .ok_or_else(|| no_branch(written))
            }
        }
    }

    fn single(&self, datum: Datum, written: &Schema, wanted: &Schema, depth: usize) -> Result<Value, Unfit> {
        match (datum, written, wanted) {
            (Datum::Array(items), Schema::Array(from), Schema::Array(to)) => {
                items.into_iter().map(|item| self.value(item, &from.items, &to.items, depth + 1)).collect()
            }
            (Datum::Map(entries), Schema::Map(from), Schema::Map(to)) => {
                let mut entries = Vec::from_iter(entries);
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                let entry = |(name, datum)| Ok((name, self.value(datum, &from.types, &to.types, depth + 1)?));
                entries.into_iter().map(entry).collect::<Result<Vec<_>, Unfit>>().map(Value::map)
            }
            (Datum::Record(entries), Schema::Record(from), Schema::Record(to)) => self.record(entries, from, to, depth),
            (datum, ..) => scalar(datum, written, wanted),
        }
    }

    fn record(
        &self,
        entries: Vec<(String, Datum)>,
        written: &RecordSchema,
        wanted: &RecordSchema,
        depth: usize,
    ) -> Result<Value, Unfit> {
        let mut data = Vec::from_iter(entries.into_iter().map(|(_, datum)| Some(datum)));
        let place = |name: &String| written.lookup.get(name).copied().filter(|at| written.fields[*at].name == *name);
        let each = wanted.fields.iter().map(|field| {
            let given = place(&field.name).or_else(|| field.aliases.iter().find_map(place));
            let value = match given.and_then(|at| Some((data.get_mut(at)?.take()?, &written.fields[at].schema))) {
                Some((datum, schema)) => self.value(datum, schema, &field.schema, depth + 1),
                None => match self.reader.default_of(field) {
                    Some(datum) => {
                        Reader { writer: self.reader, ..*self }.value(datum, &field.schema, &field.schema, depth + 1)
                    }
                    None => Err(Unfit::malformed("its schema lacks this, and the source's has no default")),
                },
            };
            // A deep value would have a name for each level.
            let named = |why: Unfit| {
                if why.detail.starts_with("field ") { why } else { why.of(&format!("field {}", field.name)) }
            };
            Ok((&*field.name, value.map_err(named)?))
        });
        each.collect::<Result<Vec<_>, Unfit>>().map(Value::map)
    }
}

fn scalar(datum: Datum, written: &Schema, wanted: &Schema) -> Result<Value, Unfit> {
    let scaled = |digits, scale: usize| number(&BigDecimal::new(digits, scale.try_into().unwrap_or(i64::MAX)));
    // Both sides' units are known, so a time stays the same time.
    let nanos = |count: i64| unit(written).or(unit(wanted)).map(|unit| unit * i128::from(count));
    Ok(match (count_of(&datum), datum, wanted) {
        (_, Datum::Null, Schema::Null) => Value::Null,
        (_, Datum::Boolean(truth), Schema::Boolean) => Value::Bool(truth),
        (Some(count), _, Schema::Int) if i32::try_from(count).is_ok() => Value::Int(count),
        (Some(count), _, Schema::Long) => Value::Int(count),
        (Some(count), _, Schema::Float | Schema::Double) => Value::Double(count as f64),
        (Some(count), _, Schema::TimeMillis | Schema::TimeMicros) => Value::Duration(nanos(count).unwrap_or_default()),
        (Some(count), ..) if unit(wanted).is_some() => nanos(count)
            .and_then(Value::of_nanos)
            .ok_or_else(|| Unfit::malformed("it has a time outside the years 0 to 9999"))?,
        (_, Datum::Float(number), Schema::Float | Schema::Double) => widened(number),
        (_, Datum::Double(number), Schema::Double) => Value::Double(number),
        (_, Datum::String(text), Schema::String | Schema::Uuid(_)) => text.into(),
        (_, Datum::Uuid(uuid), Schema::String | Schema::Uuid(_)) => uuid.to_string().into(),
        (_, Datum::String(text), Schema::Bytes) => Value::Bytes(text.into_bytes().into()),
        (_, Datum::Bytes(bytes), Schema::String) => String::from_utf8(bytes).or(Err(mismatch(written, wanted)))?.into(),
        (_, Datum::Bytes(bytes), Schema::Bytes) => Value::Bytes(bytes.into()),
        (_, Datum::Fixed(size, bytes), Schema::Fixed(fixed)) if size == fixed.size => Value::Bytes(bytes.into()),
        (_, Datum::Enum(_, symbol), Schema::Enum(known)) => {
            let symbol = known.symbols.contains(&symbol).then_some(symbol).or_else(|| known.default.clone());
            symbol.ok_or_else(|| Unfit::malformed("the source's enum lacks its symbol, and has no default"))?.into()
        }
        (_, Datum::Decimal(digits), Schema::Decimal(_) | Schema::BigDecimal) if let Schema::Decimal(own) = written => {
            scaled(digits.into(), own.scale)?
        }
        (_, Datum::Bytes(bytes), Schema::Decimal(decimal)) => {
            scaled(bigdecimal::num_bigint::BigInt::from_signed_bytes_be(&bytes), decimal.scale)?
        }
        (_, Datum::BigDecimal(decimal), Schema::Decimal(_) | Schema::BigDecimal) => number(&decimal)?,
        (_, Datum::Duration(it), Schema::Duration(_)) => {
            let parts: [(_, u32); 3] =
                [("months", it.months().into()), ("days", it.days().into()), ("millis", it.millis().into())];
            Value::map(parts.map(|(name, count)| (name, Value::Int(count.into()))))
        }
        _ => return Err(mismatch(written, wanted)),
    })
}

/// The number that an int, a long, or a logical type of either is written as.
fn count_of(datum: &Datum) -> Option<i64> {
    match *datum {
        Datum::Int(count) | Datum::Date(count) | Datum::TimeMillis(count) => Some(count.into()),
        Datum::Long(count)
        | Datum::TimeMicros(count)
        | Datum::TimestampMillis(count)
        | Datum::TimestampMicros(count)
        | Datum::TimestampNanos(count)
        | Datum::LocalTimestampMillis(count)
        | Datum::LocalTimestampMicros(count)
        | Datum::LocalTimestampNanos(count) => Some(count),
        _ => None,
    }
}

fn mismatch(written: &Schema, wanted: &Schema) -> Unfit {
    let [written, wanted] = [written, wanted].map(super::type_name);
    Unfit::malformed(format!("it was written as {written}, which does not fit the source's {wanted}"))
}

fn no_branch(written: &Schema) -> Unfit {
    Unfit::malformed(format!("it was written as {}, which the source's union lacks", super::type_name(written)))
}

/// A number, or its digits as text if no int or double has them all.
fn number(decimal: &BigDecimal) -> Result<Value, Unfit> {
    let (digits, scale) = decimal.as_bigint_and_scale();
    if digits.bits() > 4 * MAX_DIGITS || scale.unsigned_abs() > MAX_DIGITS {
        return Err(Unfit::new(Reason::TooLarge, format!("it has a decimal of over {MAX_DIGITS} digits")));
    }
    let text = decimal.to_plain_string();
    let is_exact = |double: &f64| double.to_string().parse::<BigDecimal>().is_ok_and(|read| read == *decimal);
    let integer = text.parse().ok().and_then(Value::of_integer);
    Ok(integer.or_else(|| text.parse().ok().filter(is_exact).map(Value::Double)).unwrap_or_else(|| text.into()))
}
