//! Record lines as tools print them and as people save them.

use super::*;
use crate::record::{Event, Record};

const PLAIN: &str = r#"{"topic":"t","key":"k","headers":{"a":"1","b":null},"payload":"{\"x\":1}"}"#;

fn parse(line: impl AsRef<[u8]>) -> Result<Line, String> {
    Parser::new(None).parse(line.as_ref())
}

/// Each line's offset, or its number and what is wrong with it.
fn read(bytes: impl AsRef<[u8]>) -> Vec<Result<i64, (u64, String)>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    let mut reader = LineReader::open(&[file.path().to_owned()], None).unwrap();
    let lines = reader.by_ref().map(|line| line.map(|line| line.offset).map_err(|bad| (bad.line, bad.cause))).collect();
    assert_eq!(reader.total_bytes(), Some(bytes.as_ref().len() as u64));
    lines
}

#[test]
fn every_form_of_headers_and_payload_gives_the_same_record() {
    for line in [
        r#"{"topic":"t","key":"k","headers":["a","1","b",null],"payload":{"x":1},"broker":1,"ts":-1}"#,
        r#"{"payload":"{\"x\":1}","headers":[["a",1],["b",null]],"key":"k","topic":"t","offset":null}"#,
    ] {
        assert_eq!(parse(line).map(|line| Line { is_natural: [false; 2], ..line }), parse(PLAIN), "{line}");
    }
    assert_eq!(parse(PLAIN).unwrap().record.value.unwrap(), &b"{\"x\":1}"[..]);
}

#[test]
fn bytes_that_kcat_prints_raw_are_kept() {
    let line = parse(
        b"{\"topic\":\"t\",\"ts\":5,\"headers\":[\"\xfe\",\"\x80\"],\"key\":null,\"payload\":\"\\u0000\xff\\n\"}",
    );
    let Record { key, value, headers, timestamp } = line.unwrap().record;
    assert_eq!((key, value.as_deref(), timestamp), (None, Some(&b"\0\xff\n"[..]), Some(5)));
    assert_eq!(headers, [(b"\xfe"[..].into(), Some(b"\x80"[..].into()))]);
}

#[test]
fn a_line_without_an_offset_gets_the_next_of_its_partition() {
    let mut parser = Parser::new(Some("t"));
    let places = ["", r#""offset":7,"#, "", r#""partition":1,"#, r#""topic":"u","#, r#""offset":2,"#, ""];
    let offsets = places.map(|place| parser.parse(format!("{{{place}\"payload\":null}}").as_bytes()).unwrap().offset);
    assert_eq!(offsets, [0, 7, 8, 0, 0, 2, 9]);
}

#[test]
fn a_bare_event_is_read_from_the_given_topic() {
    let event = r#"{"specversion":"1.0","id":"e","source":"s","type":"y","topic":"an extension","data":[1]}"#;
    assert!(parse(event).unwrap_err().contains("--topic"));
    let line = Parser::new(Some("t")).parse(event.as_bytes()).unwrap();
    assert_eq!((&*line.topic, Event::decode(&line.record).unwrap().data()), ("t", &b"[1]"[..]));
}

#[test]
fn a_line_that_is_not_a_record_names_its_cause() {
    for (line, words) in [
        ("hello", "one JSON object"),
        ("[{}]", "a list"),
        ("{", "on one line"),
        (r#"{"topic":"t"}"#, "no payload"),
        (r#"{"topic":"t","headers":{},"value":"x"}"#, "rename \"value\""),
        (r#"{"topic":"t","headers":{},"paylaod":"x"}"#, "rename \"paylaod\""),
        (r#"{"topic":"t","payload":null,"key_base64":"?"}"#, "key_base64 is not"),
        (r#"{"payload":null}"#, "no topic"),
        (r#"{"topic":1,"payload":null}"#, "topic must be"),
        (r#"{"topic":"t","payload":null,"partition":-1}"#, "partition must be"),
        (r#"{"topic":"t","payload":null,"offset":1e30}"#, "offset must be"),
        (r#"{"topic":"t","payload":null,"ts":"noon"}"#, "ts must be"),
        (r#"{"topic":"t","headers":["a"]}"#, "no value"),
        (r#"{"topic":"t","headers":[["a","b","c"]]}"#, "list of pairs"),
        (r#"{"topic":"t","headers":{"a":[]}}"#, "a header's value"),
        (r#"{"topic":"t","payload":null}{}"#, "text follows"),
    ] {
        let cause = parse(line).unwrap_err();
        assert!(cause.contains(words), "{line}: {cause}");
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let windows = format!("\u{feff}{PLAIN}\r\n\r\n  \r\n\u{feff}{PLAIN}\r\n\x1a");
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), wide, format!("{PLAIN}\r{PLAIN}").into_bytes()] {
        assert_eq!(read(bytes), [Ok(0), Ok(1)]);
    }
    assert_eq!(read(""), []);
    assert!(matches!(&read(b"\x1f\x8b\x08\0\n\n")[..], [Err((1, cause))] if cause.contains("uncompressed")));
}

#[test]
fn reading_goes_on_after_a_bad_line_and_after_an_endless_one() {
    let lines = read(format!("{PLAIN}\n\noops\n{}\n{PLAIN}", "x".repeat(read::MAX_LINE + 10)));
    assert!(
        matches!(&lines[..], [Ok(0), Err((3, _)), Err((4, cause)), Ok(1)] if cause.contains("64 MiB")),
        "{lines:?}"
    );
}

#[test]
fn a_missing_file_is_refused_before_anything_is_read() {
    assert!(
        LineReader::open(&["Cargo.toml".into(), "no-such-file".into()], None).err().unwrap().contains("no-such-file")
    );
}

#[test]
fn a_written_line_is_json_and_reads_back() {
    for (value, own) in [(&b"{\"x\":1}"[..], true), (b"{\"x\": 1}\n", false), (b"\xff\0", false)] {
        let record = Record { value: Some(value.into()), ..parse(PLAIN).unwrap().record };
        let mut line = Vec::new();
        write(&mut line, "t", &record, own).unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&line).unwrap()["payload"].is_object(), own);
        assert_eq!(parse(line).unwrap().record, record);
    }
}

#[test]
fn a_key_a_header_and_a_value_that_are_not_text_are_kept_exactly() {
    let record = Record::default().with_key(200u32.to_be_bytes()).with_header("a", "b").with_header("h", [200]);
    let mut line = Vec::new();
    write(&mut line, "t", &record, false).unwrap();
    assert_eq!(parse(line).unwrap().record, record);
    assert_eq!(parse(r#"{"topic":"t","payload_base64":"/wA="}"#).unwrap().record.value(), Some(&[0xff, 0][..]));
}
