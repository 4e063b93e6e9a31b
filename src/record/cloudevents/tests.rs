//! Both content modes, and what is not an event.

use serde_json::{Value, json};

use super::*;
use crate::record::*;
use crate::text::file;

const REQUIRED: [(&str, &str); 4] = [("ce_specversion", "1.0"), ("ce_id", "e"), ("ce_source", "s"), ("ce_type", "t")];

fn record(headers: &[(&'static str, &str)], value: impl Into<Vec<u8>>) -> Record<'static> {
    let mut record = Record { value: Some(value.into().into()), ..Record::default() };
    headers.iter().for_each(|(name, value)| record.push_header(name, *value));
    record
}

fn binary(headers: &[(&'static str, &str)], value: impl Into<Vec<u8>>) -> Record<'static> {
    record(&[&REQUIRED, headers].concat(), value)
}

fn structured(members: &str) -> Record<'static> {
    let value = format!(r#"{{"specversion":"1.0","id":"e","source":"s","type":"t",{members}}}"#);
    record(&[("content-type", "Application/CloudEvents+JSON; charset=utf-8"), ("ce_id", "ignored")], value)
}

#[track_caller]
fn refused(record: &Record, reason: Reason, words: &str) {
    let unfit = Event::decode(record).unwrap_err();
    assert!(unfit.reason == reason && unfit.detail.contains(words), "{unfit}");
}

#[test]
fn the_last_of_a_repeated_header_counts_even_if_it_is_empty() {
    let record =
        binary(&[("ce_id", "later"), ("ce_phase", "error"), ("ce_phase", ""), ("ce_x", "1"), ("ce_x", "2")], "");
    let event = Event::decode(&record).unwrap();
    assert_eq!((event.id(), event.attribute("phase"), event.attribute("x")), ("later", None, Some("2")));
}

#[test]
fn ce_datacontenttype_wins_over_content_type() {
    let of = |headers| Event::decode(&binary(headers, "")).unwrap().attribute("datacontenttype").map(str::to_owned);
    assert_eq!(of(&[("ce_datacontenttype", "a/b"), ("content-type", "c/d")]).unwrap(), "a/b");
    assert_eq!(of(&[("content-type", "c/d")]).unwrap(), "c/d");
    assert_eq!(of(&[]), None);
}

#[test]
fn names_are_read_in_any_case_and_the_lower_case_spelling_wins() {
    let headers = [
        ("CE_PHASE", "first"),
        ("ce_Phase", "error"),
        ("ce_ID", "other"),
        ("Ce_myExt", "x"),
        ("ce_mode", ""),
        ("ce_Mode", "m"),
        ("content-type", "a/b"),
        ("Content-Type", "application/cloudevents+json"),
    ];
    let members = r#""PHASE":"first","Phase":"error","ID":"other","myExt":"x","mode":null,"Mode":"m",
        "DataContentType":"a/b","Data":"d""#;
    for record in [binary(&headers, "d"), structured(members)] {
        let event = Event::decode(&record).unwrap();
        let found = ["phase", "id", "myext", "myExt", "mode", "datacontenttype"].map(|name| event.attribute(name));
        assert_eq!(
            (found, event.data()),
            ([Some("error"), Some("e"), Some("x"), Some("x"), None, Some("a/b")], &b"d"[..])
        );
    }
}

#[test]
fn only_a_json_string_in_a_header_that_spring_lists_loses_its_quotes() {
    let read = |listed, value| {
        let record = binary(&[("ce_subject", value), ("spring_json_header_types", listed)], "");
        Event::decode(&record).unwrap().attribute("subject").unwrap_or_default().to_owned()
    };
    let listed = r#"{"ce_subject":"java.lang.String"}"#;
    assert_eq!([r#""a\"\u00e9""#, r#""""#].map(|value| read(listed, value)), ["a\"é", ""]);
    for (listed, value) in [(listed, "a"), (listed, r#""a" b"#), (r#"{"ce_id":""}"#, r#""a""#), ("junk", r#""a""#)] {
        assert_eq!(read(listed, value), value);
    }
    let mut whole = structured(r#""subject":"a""#);
    whole.push_header("content-type", r#""application/cloudevents+json""#);
    whole.push_header("ce_specversion", "1.0");
    whole.push_header("spring_json_header_types", r#"{"content-type":"java.lang.String"}"#);
    assert_eq!(Event::decode(&whole).unwrap().attribute("subject"), Some("a"));
}

#[test]
fn a_json_object_with_a_specversion_is_structured_unless_its_headers_say_otherwise() {
    let value = r#"{"specversion":"1.0","id":"inner","source":"s","type":"t"}"#;
    for headers in [&[][..], &[("content-type", "Application/JSON; charset=utf-8")], &[("ce_id", "outer")]] {
        assert_eq!(Event::decode(&record(headers, value)).unwrap().id(), "inner");
    }
    assert_eq!(Event::decode(&binary(&[], value)).unwrap().id(), "e");
    refused(&record(&[("content-type", "text/plain")], value), Reason::Malformed, "its content-type is neither");
    refused(&record(&[], r#"{"specversion":"0.3"}"#), Reason::Malformed, "not 1.0");
}

#[test]
fn a_long_tracestate_loses_whole_entries_the_long_ones_first() {
    let entries = |sizes: &[usize]| {
        let entry = |(size, name): (&usize, char)| format!("{name}={}", "x".repeat(size - 2));
        sizes.iter().zip('a'..).map(entry).collect::<Vec<_>>().join(",")
    };
    let kept = |sizes: &[usize]| {
        let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let record = binary(&[("Traceparent", parent), ("TraceState", &entries(sizes))], "");
        let state = Trace::of(&record, Event::decode(&record).ok().as_ref()).unwrap().state?;
        Some(state.split(',').map(|entry| &entry[..1]).collect::<String>())
    };
    assert_eq!(kept(&[255, 256]).unwrap(), "ab");
    assert_eq!(kept(&[255, 256, 200]).unwrap(), "ab");
    assert_eq!(kept(&[200, 10, 300, 10]).unwrap(), "abd");
    assert_eq!(kept(&[129, 128, 128, 128, 128, 10]).unwrap(), "bcd");
    assert_eq!(kept(&[600]), None);
}

#[test]
fn an_event_without_a_time_has_its_records() {
    let time = |headers| Event::decode(&Record { timestamp: Some(7), ..binary(headers, "") }).unwrap().time();
    assert_eq!(time(&[]), Some(Time::from_millis(7)));
    assert_eq!(time(&[("ce_time", "1970-01-01T00:00:01Z")]), Some(Time::from_millis(1_000)));
}

#[test]
fn structured_attributes_take_their_string_form() {
    let record = structured(r#""final":true,"sequence":2,"subject":"\u00e9","phase":"error","phase":null"#);
    let event = Event::decode(&record).unwrap();
    let found = ["id", "final", "sequence", "subject", "phase", "datacontenttype"].map(|name| event.attribute(name));
    assert_eq!(found, [Some("e"), Some("true"), Some("2"), Some("é"), None, None]);
}

#[test]
fn structured_data_has_the_bytes_that_binary_mode_would_carry() {
    for (members, data) in [
        (r#""data":{"a": NaN}"#, &br#"{"a": NaN}"#[..]),
        (r#""data":"a""#, br#""a""#),
        (r#""data":"a","datacontenttype":"application/ld+json; v=1""#, br#""a""#),
        (r#""data":"a\nb","datacontenttype":"text/plain""#, b"a\nb"),
        (r#""data_base64":"/wA=","data":null"#, b"\xff\0"),
        (r#""data":null"#, b""),
    ] {
        assert_eq!(Event::decode(&structured(members)).unwrap().data(), data, "{members}");
    }
}

#[test]
fn what_is_not_an_event_is_malformed_and_says_why() {
    let as_structured = |value: &str| record(&[("content-type", "application/cloudevents-batch+json")], value);
    let mut not_utf8 = binary(&[], "");
    not_utf8.push_header("ce_phase", *b"\xff");
    for (record, words) in [
        (record(&[], "{}"), "not a CloudEvent"),
        (binary(&[("ce_specversion", "0.3")], ""), "\"0.3\""),
        (binary(&[("ce_id", "")], ""), "id is missing"),
        (record(&REQUIRED[..3], ""), "type is missing"),
        (binary(&[("ce_time", "yesterday")], ""), "RFC 3339"),
        (not_utf8, "phase is not UTF-8"),
        (as_structured("[]"), "batches"),
        (as_structured(""), "not a JSON object"),
        (as_structured("{\"id\":"), "cut short"),
        (structured(r#""subject":"\ud800""#), "subject is not UTF-8"),
        (structured(r#""subject":{}"#), "subject is not a string"),
        (structured(r#""data":1,"data_base64":"AA==""#), "both"),
        (structured(r#""data_base64":"*""#), "not base64"),
    ] {
        refused(&record, Reason::Malformed, words);
    }
}

#[test]
fn a_record_over_a_limit_is_too_large() {
    assert!(Event::decode(&binary(&[], vec![b'x'; MAX_RECORD - 1_000])).is_ok());
    refused(&binary(&[], vec![b'x'; MAX_RECORD]), Reason::TooLarge, "bytes");
    refused(&binary(&[("h", ""); 1_000], ""), Reason::TooLarge, "1004 headers");
    refused(&structured(&["\"x\":1"; 1_000].join(",")), Reason::TooLarge, "attributes");
    refused(&structured(&format!("\"data\":{}", "[".repeat(5_000))), Reason::TooLarge, "nested");
}

#[test]
fn texts_with_one_digest_are_read_alike() {
    #[derive(serde::Deserialize)]
    struct Ack {
        upto: u64,
    }
    let upto = |text: &str| Event::decode(&binary(&[], text)).unwrap().json::<Ack>().map(|ack| ack.upto);
    for text in [r#"{"upto":0}"#, r#"{"upto":99,"upto":0}"#, r#"{"upto":"x","\u0075pto":-0}"#] {
        assert_eq!(upto(text), Ok(0), "{text}");
    }
    let value = |text: &str| Event::decode(&binary(&[], text)).unwrap().json::<Value>().unwrap();
    assert_eq!([value(""), value(" null ")], [Value::Null, Value::Null]);
    assert_eq!(value(r#"[1e999,Infinity,NaN,"\ud800"]"#), json!([null, null, null, "\u{fffd}"]));
    // Found by fuzzing: the order of these, which is not signed, chose the value.
    assert_eq!(value(r#"{"\uda00":1,"\ud801":2}"#), value(r#"{"\ud801":2,"\uda00":1}"#));
}

#[test]
fn keys_are_sorted_only_for_a_signed_event_and_its_strings_can_be_borrowed() {
    let text = r#"{"b":"\u00e9","a":1}"#;
    let read = |headers| Event::decode(&binary(headers, text)).unwrap().json::<Value>().unwrap().to_string();
    assert_eq!([read(&[]), read(&[("ce_signature", "x")])], [r#"{"b":"é","a":1}"#, r#"{"a":1,"b":"é"}"#]);
    assert_eq!(Event::decode(&binary(&[("ce_signature", "x")], r#""\u00e9é""#)).unwrap().json(), Ok("éé"));
}

#[test]
fn a_file_reads_alike_in_each_encoding() {
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    // The 64 KiB of one read end between the halves of a pair.
    let long = format!("ab{}", "x🌊".repeat(40_000));
    for text in ["{\"é\":\"🌊\"}", &long] {
        let marked = format!("\u{feff}{text}");
        for bytes in [wide(&marked, u16::to_le_bytes), wide(&marked, u16::to_be_bytes), marked.into_bytes()] {
            assert!(file::decode(&bytes).unwrap() == text);
        }
    }
    assert!(file::decode(b"a\n\xe9").unwrap_err().contains("line 2 is not UTF-8"));
}
