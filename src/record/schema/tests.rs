use super::*;
use crate::record::{Format, Formats, Reason};

fn format(kind: Kind, is_framed: bool) -> Format {
    let (file, message) = match kind {
        Kind::Avro => ("order.avsc", None),
        Kind::Protobuf => ("order.proto", Some("Orders.Order")),
        Kind::Json => ("order.json", None),
    };
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/schemas").join(file);
    Format::Schema(SchemaFormat::of_file(kind, &file, message, is_framed).unwrap().into())
}

fn write(format: &Format, json: &str) -> Result<Vec<u8>, String> {
    format.write(&Value::of_json(json).unwrap())
}

fn read(format: &Format, record: Record, writers: Option<&Writers>) -> Result<Value, Unfit> {
    let (record, contents) = Formats { key: Format::String, value: Some(format.clone()) }.read(&record, writers)?;
    assert_eq!(record.header(Side::Value.header()), None);
    contents.value(&record, None)
}

fn of(bytes: impl Into<Vec<u8>>) -> Record<'static> {
    Record::default().with_value(bytes)
}

fn compiled(kind: Kind, text: &str) -> Arc<Schema> {
    Schema::compile(kind, &[SchemaText { name: "a.proto".into(), text: text.into(), imports: vec![] }]).unwrap().into()
}

const AVRO: &str = r#"{"id":1,"status":"PAID","price":19.99,"placed":"2026-01-02T03:04:05.000006Z","due":"2026-02-01T00:00:00Z","note":7,"tags":{"a":0.1,"b":2.0},"token":"/w==","parts":[{"id":2,"status":"OPEN","price":"1234567890123456789012.34","placed":"1969-12-31T23:59:59.5Z","due":null,"note":"x","tags":{},"token":"","parts":[]}]}"#;
const PROTOBUF: &str = r#"{"id":18446744073709551615,"status":"PAID","price":{"currency":"EUR","cents":-5},"placed_at":"1969-12-31T23:59:59.000000001Z","took":"-1.5s","note":"","extra":{"a":[1.0,null,"x",{"b":true}]},"lines":{"2":"b","10":"a"},"weights":[0.1],"card":null,"token":"/w=="}"#;

#[test]
fn unions_logical_types_and_well_known_types_read_naturally_and_are_written_back_the_same() {
    for (kind, json, time) in [(Kind::Avro, AVRO, "placed"), (Kind::Protobuf, PROTOBUF, "placed_at")] {
        for format in [false, true].map(|is_framed| format(kind, is_framed)) {
            let value = read(&format, of(write(&format, json).unwrap()), None).unwrap();
            assert_eq!(value.json(), json);
            let Value::Map(order) = &value else { panic!("{value:?}") };
            assert!(matches!(
                [order.get(time), order.get("token")],
                [Some(Value::Timestamp(_)), Some(Value::Bytes(_))]
            ));
            assert_eq!(read(&format, of(format.write(&value).unwrap()), None).unwrap(), value);
        }
    }
}

#[test]
fn a_field_that_is_left_out_gets_its_default() {
    let (avro, protobuf) = (format(Kind::Avro, false), format(Kind::Protobuf, false));
    let bytes = write(
        &avro,
        r#"{"id": 1.0, "status": "OPEN", "price": 0.30000000000000004, "placed": 0, "due": "2026-02-01"}"#,
    );
    let wanted = r#"{"id":1,"status":"OPEN","price":0.3,"placed":"1970-01-01T00:00:00Z","due":"2026-02-01T00:00:00Z","note":null,"tags":{},"token":"","parts":[]}"#;
    assert_eq!(read(&avro, of(bytes.unwrap()), None).unwrap().json(), wanted);
    let wanted = r#"{"id":0,"status":"OPEN","price":null,"placed_at":null,"took":null,"note":null,"extra":null,"lines":{},"weights":[],"card":null,"token":null}"#;
    assert_eq!(read(&protobuf, of([]), None).unwrap().json(), wanted);
}

#[test]
fn a_value_that_does_not_fit_its_schema_is_refused_with_its_field() {
    for (kind, json, from, to, wanted) in [
        (
            Kind::Avro,
            AVRO,
            r#""id":2"#,
            r#""id":2.5"#,
            "field parts.id is a double, which does not fit the schema's long",
        ),
        (Kind::Avro, AVRO, r#""id":1,"#, "", "field id is missing"),
        (Kind::Avro, AVRO, r#""note":7"#, r#""notes":7"#, "field notes is not in the schema"),
        (Kind::Avro, AVRO, "PAID", "LOST", "field status is none of the enum's OPEN, PAID"),
        (Kind::Avro, AVRO, "19.99", "1e30", "field price is out of the range of the schema's decimal, which has 24"),
        (Kind::Avro, AVRO, r#""id":1"#, r#""id":18446744073709551615"#, "field id is out of the range"),
        (Kind::Protobuf, PROTOBUF, "PAID", "secret", "field status is none of the enum's OPEN, PAID"),
        (Kind::Protobuf, PROTOBUF, "-5", "\"5\"", "field price.cents is a string"),
        (Kind::Protobuf, PROTOBUF, "\"card\":null", "\"card\":\"4\"", "field token and card are of one oneof"),
        (Kind::Protobuf, PROTOBUF, "\"10\"", "\"ten\"", "field lines has a name that does not fit"),
        (Kind::Protobuf, PROTOBUF, "[0.1]", "[1e300]", "field weights is out of the range"),
        (Kind::Json, r#"{"id": 1}"#, "1", "\"secret\"", "does not fit its JSON Schema at /id"),
    ] {
        let refusal = write(&format(kind, true), &json.replace(from, to)).unwrap_err();
        assert!(refusal.contains(wanted) && !refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn each_record_is_read_by_the_schema_that_it_names_in_its_frame_or_its_header() {
    let record = |fields: &str| {
        format!(r#"{{"type": "record", "name": "A", "fields": [{{"name": "n", "type": "int"}}{fields}]}}"#)
    };
    let proto = "syntax = 'proto3'; message A { int32 a = 1; } message B { message C { int32 c = 1; } }";
    let writers = Writers::from([
        (SchemaId::Number(1), Ok(compiled(Kind::Avro, &record("")))),
        (SchemaId::Guid([7; 16]), Ok(compiled(Kind::Avro, &record(r#", {"name": "s", "type": "string"}"#)))),
        (SchemaId::Number(3), Ok(compiled(Kind::Protobuf, proto))),
        (SchemaId::Number(4), Err("404".into())),
    ]);
    let by_header = of(*b"\x02\x02x").with_header("__value_schema_id", [&[1][..], &[7; 16]].concat());
    for (kind, record, wanted) in [
        (Kind::Avro, of([0, 0, 0, 0, 1, 2]), r#"{"n":1}"#),
        (Kind::Avro, by_header, r#"{"n":1,"s":"x"}"#),
        (Kind::Protobuf, of([0, 0, 0, 0, 3, 0, 8, 5]), r#"{"a":5}"#),
        (Kind::Protobuf, of([0, 0, 0, 0, 3, 4, 2, 0, 8, 5]), r#"{"c":5}"#),
        (Kind::Json, of(*b"\0\0\0\0\x09[1]"), "[1]"),
        (Kind::Json, of("[1]"), "[1]"),
        (Kind::Protobuf, of([0, 0, 0, 0, 3, 2, 8]), "names a message that its schema lacks"),
        (Kind::Avro, of([0, 0, 0, 0, 1, 2, 2]), "1 bytes are left over"),
        (Kind::Avro, of([0, 0, 0, 0, 3, 2]), "not of the format avro"),
        (Kind::Avro, of([0, 0, 0, 0, 4, 2]), "its schema 4 cannot be used: 404"),
        (Kind::Avro, of("{}"), "not in the registry's framing"),
    ] {
        let found = read(&Format::Schema(SchemaFormat::of_registry(kind).into()), record, Some(&writers));
        let found = found.map_or_else(|why| why.detail, |value| value.json());
        assert!(found.contains(wanted), "{found}");
    }
}

#[test]
fn a_few_bytes_cannot_ask_for_much_memory_or_stack() {
    let read_as = |schema: &str, bytes: Vec<u8>| {
        let Schema::Avro(schema) = &*compiled(Kind::Avro, schema) else { unreachable!() };
        schema.read(&bytes, schema).unwrap_err().reason
    };
    let a_billion = vec![0x80, 0xa8, 0xd6, 0xb9, 0x07];
    assert_eq!(read_as(r#"{"type": "array", "items": "null"}"#, a_billion.clone()), Reason::TooLarge);
    assert_eq!(read_as(r#""bytes""#, a_billion), Reason::TooLarge);
    let linked = r#"{"type": "record", "name": "A", "fields": [{"name": "next", "type": ["null", "A"]}]}"#;
    assert_eq!(read_as(linked, vec![2; 1_000_000]), Reason::TooLarge);
    for json in ["[".repeat(100_000), format!("[{}0]", "0,".repeat(1_000_000))] {
        assert_eq!(Value::of_json(&json).unwrap_err().reason, Reason::TooLarge);
    }
}

#[test]
fn damaged_bytes_cause_no_panic_in_reading_or_in_writing_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for (kind, json) in [(Kind::Avro, AVRO), (Kind::Protobuf, PROTOBUF)] {
        let format = format(kind, true);
        let (sound, mut refused) = (write(&format, json).unwrap(), 0);
        for _ in 0..2_000 {
            let mut bytes = sound.clone();
            (0..random.u8(1..3)).for_each(|_| bytes[random.usize(..sound.len())] = random.u8(..));
            match read(&format, of(bytes), None) {
                Ok(value) => drop(format.write(&value)),
                Err(_) => refused += 1,
            }
        }
        assert!((100..1_900).contains(&refused), "{refused}");
    }
}

/// Writes a value with one Avro schema, and reads it with another.
fn resolved(written: &str, json: &str, wanted: &str) -> String {
    let [written, wanted] = [written, wanted].map(|text| compiled(Kind::Avro, text));
    let (Schema::Avro(written), Schema::Avro(wanted)) = (&*written, &*wanted) else { unreachable!() };
    let bytes = written.write(&Value::of_json(json).unwrap());
    bytes
        .and_then(|bytes| written.read(&bytes, wanted).map_err(|why| why.detail))
        .map_or_else(|why| why, |it| it.json())
}

#[test]
fn avro_is_resolved_by_names_aliases_scales_and_units() {
    let record = |name: &str, fields: &str| format!(r#"{{"type": "record", "name": "{name}", "fields": [{fields}]}}"#);
    let id = r#"{"name": "id", "type": "int"}"#;
    let shipped = record("Shipped", &format!(r#"{id}, {{"name": "carrier", "type": "string", "default": ""}}"#));
    let events = format!("[{shipped}, {}]", record("Created", id));
    let twins = format!("[{}, {}]", record("Created", id), record("Cancelled", id));
    let renamed = record("A", r#"{"name": "number", "aliases": ["id"], "type": "double", "default": 0}"#);
    let logical = |ty: &str, logical: &str| format!(r#"{{"type": "{ty}", "logicalType": "{logical}"}}"#);
    let decimal = |scale| format!(r#"{{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": {scale}}}"#);
    let [millis, micros] = ["timestamp-millis", "timestamp-micros"].map(|unit| logical("long", unit));
    let colours = |more: &str| format!(r#"{{"type": "enum", "name": "Colour", "symbols": ["RED"{more}}}"#);
    let (uuid, linked) =
        ("\"00000000-0000-0000-0000-000000000001\"", record("A", r#"{"name": "a", "type": ["null", "A"]}"#));
    let deep = format!("{}null{}", "{\"a\":".repeat(10), "}".repeat(10));
    for (written, json, wanted, result) in [
        (&*events, r#"{"id":1,"carrier":"x"}"#, &*events, r#"{"id":1,"carrier":"x"}"#),
        (&events, r#"{"id":1}"#, &events, r#"{"id":1}"#),
        (&twins, r#"{"id":1,"_type":"Cancelled"}"#, &twins, r#"{"id":1,"_type":"Cancelled"}"#),
        (&twins, r#"{"id":1}"#, &twins, "it fits several of its union's records; give the full name of one as _type"),
        (
            &twins,
            r#"{"id":1,"_type":"Cancelled"}"#,
            &events,
            "it was written as Cancelled, which the source's union lacks",
        ),
        (&record("A", id), r#"{"id":5}"#, &renamed, r#"{"number":5.0}"#),
        (&renamed, r#"{"id":5}"#, &renamed, r#"{"number":5.0}"#),
        (&record("Shipped", id), r#"{"id":5}"#, &shipped, r#"{"id":5,"carrier":""}"#),
        (&record("A", ""), "{}", &record("A", id), "field id: its schema lacks this, and the source's has no default"),
        (&decimal(2), "19.99", &decimal(4), "19.99"),
        (&millis, "1500", &micros, "\"1970-01-01T00:00:01.5Z\""),
        (&millis, "1500", "\"long\"", "1500"),
        (&logical("string", "uuid"), uuid, "\"string\"", uuid),
        ("\"int\"", "7", r#"["null", "string", "long"]"#, "7"),
        (r#"["null", "int"]"#, "null", "\"int\"", "it was written as null, which does not fit the source's int"),
        (&colours(r#", "BLUE"]"#), "\"BLUE\"", &colours(r#"], "default": "RED""#), "\"RED\""),
        (&linked, &deep, &linked, &deep),
    ] {
        assert_eq!(resolved(written, json, wanted), result, "{written} as {wanted}");
    }
}

#[test]
fn protobuf_has_the_imports_that_clients_do_not_register_and_is_counted_before_it_is_decoded() {
    let schema = compiled(
        Kind::Protobuf,
        "syntax = 'proto3'; import 'google/type/date.proto'; import 'confluent/meta.proto';
        message A { repeated google.type.Date days = 1 [(confluent.field_meta) = {doc: 'when'}]; repeated bool b = 2; }",
    );
    let Schema::Protobuf(schema) = &*schema else { unreachable!() };
    assert_eq!(schema.read(&[0], &[10, 2, 24, 9]).unwrap().json(), r#"{"days":[{"year":0,"month":0,"day":9}],"b":[]}"#);
    // Each ends in a byte that the library would refuse as malformed.
    let packed = [&[18, 0x80, 0x80, 0x80, 1][..], &[1; 1 << 21]].concat();
    for bytes in [[10, 2, 24, 9].repeat(300_000), [27, 28].repeat(300_000), packed] {
        assert_eq!(schema.read(&[0], &[bytes, vec![7]].concat()).unwrap_err().reason, Reason::TooLarge);
    }
}

#[test]
fn a_schema_that_is_not_json_is_refused_at_its_line() {
    for kind in [Kind::Avro, Kind::Json] {
        let text = SchemaText { name: "a".into(), text: "{\"type\": \"string\",\n}".into(), imports: vec![] };
        assert_eq!(Schema::compile(kind, &[text]).unwrap_err(), "it is not JSON: trailing comma at line 2 column 1");
    }
}
