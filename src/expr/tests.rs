use serde_json::json;

use super::*;
use crate::api::Shape;
use crate::record::{Contents, Record, Time};
use crate::trust::Verdict;

const VALUE: &str = r#"{"n": 7, "x": 0.5, "big": 18446744073709551615, "id": 9007199254740993, "s": "a,b, c",
    "none": null, "items": [3, 1, 2], "map": {"z": 1, "a": {"b": 2}}, "at": "2026-03-01T23:30:00.250Z"}"#;

fn evaluate_on(template: impl Into<Template>, value: &str) -> Result<Value, String> {
    let expression = Expression::new(&template.into(), "test", &Setup::default())?;
    let record =
        Record::default().with_key("k").with_value(value).with_header("h", "v").with_time(Time::from_millis(1_500));
    let (verdict, contents) = (&Verdict::UNVERIFIED, &Contents::default());
    let incoming = Incoming {
        record: &record,
        event: None,
        verdict,
        input: "in",
        contents,
        origin: None,
        stream_time: None,
        is_made: false,
    };
    expression.evaluate(&incoming).map_err(|why| why.to_string())
}

fn outcome(text: &str) -> String {
    evaluate_on(text, VALUE).map_or_else(|why| why, |value| value.json())
}

#[test]
fn expressions_give_what_cel_does_with_mixed_numbers_and_ordered_maps() {
    for (text, wanted) in [
        ("[value.n / 2, value.n / 2.0, value.n * value.x, value.n % 4, -value.n]", "[3,3.5,3.5,3,-7]"),
        (
            "[value.id + 1, value.big - 1, value.big > value.id, value.n == 7.0]",
            "[9007199254740994,18446744073709551614,true,true]",
        ),
        ("value.id == 9007199254740992.0", "false"),
        (
            r"['٣'.matches(r'\d'), 'a_1'.matches(r'^[\w-]{1,99}$'), 'é'.matches(r'\b'), r'\d'.matches(r'\\d')]",
            "[false,true,false,true]",
        ),
        ("[duration('-1h30.5m'), duration('1h' + ' 30m') > duration('0') || true]", r#"["-5430s",true]"#),
        (
            "duration('1h' + '30')",
            "expression: step : test: duration cannot take this value: it is out of range, or not of the right form",
        ),
        ("[key, headers.h, time, trust, kid, event]", r#"["k","v","1970-01-01T00:00:01.5Z","unverified",null,null]"#),
        ("value.map", r#"{"z":1,"a":{"b":2}}"#),
        ("{'y': 1, 'x': value.map.map(name, name), 404: true}", r#"{"y":1,"x":["z","a"],"404":true}"#),
        ("{7: 'seven'}[value.n]", r#""seven""#),
        ("[has(value.none), has(value.lacks), 'z' in value.map, 2 in value.items]", "[true,false,true,true]"),
        ("[value.?lacks.deeper.orValue(0), value.?map.a.b.orValue(0), value.items[?9]]", "[0,2,null]"),
        ("[value.lacks > 1 || true, false && value.lacks]", "[true,false]"),
        ("value.items.filter(n, n > 1).map(n, n * 2)", "[6,4]"),
        ("value.items.map(n, n > 1, -n)", "[-3,-2]"),
        (
            "[value.items.all(n, n > 0), value.items.exists(n, n > 3), value.items.exists_one(n, n > 2)]",
            "[true,false,true]",
        ),
        (
            "[value.items.sort(), value.items.sortBy(n, -n), value.items.reverse(), value.items.slice(1, 2)]",
            "[[1,2,3],[3,2,1],[2,1,3],[1]]",
        ),
        ("[[1, [2]], 1.0, '1', 1].flatten().distinct()", r#"[1,[2],"1"]"#),
        (
            "[size(value.items), 'é'.size(), math.greatest(value.items), math.least(2, 0.5), lists.range(2)]",
            "[3,1,3,0.5,[0,1]]",
        ),
        ("value.s.split(',').map(it, it.trim().upperAscii()).join('-')", r#""A-B-C""#),
        (
            "[value.s.startsWith('a'), value.s.matches('^a.*c$'), value.s.matches(key), value.s.indexOf('b')]",
            "[true,true,false,2]",
        ),
        (
            "[value.s.replace(',', ''), value.s.substring(2, 3), '%d of %.1f'.format([1, 2.0])]",
            r#"["ab c","b","1 of 2.0"]"#,
        ),
        (
            "[string(value.n) + '!', int('12'), double(value.n), int(2.9), math.round(2.5), math.ceil(value.n)]",
            r#"["7!",12,7.0,2,3.0,7.0]"#,
        ),
        ("timestamp(value.at) + duration('90m')", r#""2026-03-02T01:00:00.25Z""#),
        (
            "[timestamp(value.at).getDate(), timestamp(value.at).getDate('Asia/Tokyo'), time - timestamp(0)]",
            r#"[1,2,"1.5s"]"#,
        ),
        (
            "[type(value.n) == int, type(time) == google.protobuf.Timestamp, type(value.none) == null_type]",
            "[true,true,true]",
        ),
        ("cel.bind(twice, value.n * 2, twice + twice)", "28"),
        ("[base64.encode(b'hi'), string(base64.decode('aGk='))]", r#"["aGk=","hi"]"#),
        ("value.items.map(key, key + 1) // a comment", "[4,2,3]"),
    ] {
        assert_eq!(outcome(text), wanted, "{text}");
    }
}

#[test]
fn a_template_builds_objects_in_its_own_order() {
    let template: Template =
        serde_json::from_value(json!({"z": "key", "a": {"n": "value.n", "l": [1, "null"]}, "t": true})).unwrap();
    assert_eq!(evaluate_on(template, VALUE).unwrap().json(), r#"{"z":"k","a":{"n":7,"l":[1,null]},"t":true}"#);
}

#[test]
fn a_failure_names_its_cause_and_quotes_nothing_of_the_record() {
    for (text, wanted) in [
        ("value.lacks", r#"there is no field "lacks""#),
        ("value.none.x", r#"null has no "x""#),
        ("value.map[value.s]", "a map has nothing at this index"),
        ("[1][5]", "the list has no item 5"),
        ("value.s + 1", "+ cannot take a string and an int"),
        ("value.n / 0", "divides by zero"),
        ("9223372036854775807 + value.n", "+ overflows"),
        ("value.big * value.big", "* overflows"),
        ("int(value.s)", "int cannot take this value"),
        ("value.n.startsWith('a')", "startsWith cannot take an int and a string"),
        ("value.n && true", "an int stands where true or false is wanted"),
        ("[1, 'a'].sort()", "a sort cannot take"),
        ("'a'.matches('(' + value.s)", "no regular expression"),
        ("timestamp('9999-12-31T00:00:00Z') + duration('48h')", "+ overflows"),
    ] {
        let found = outcome(text);
        assert!(found.starts_with("expression: step : test: ") && found.contains(wanted), "{text}: {found}");
        assert!(!found.contains("a,b"), "{found}");
    }
}

#[test]
fn no_expression_outgrows_its_budget() {
    let doubled = |step: &str, first: &str| {
        (0..12).fold("a".to_owned(), |body, _| format!("cel.bind(a, {step}, {body})")).replacen(step, first, 1)
    };
    let wide = |part: &str, between: &str| [part; 8].join(between);
    for text in [
        "lists.range(9223372036854775807)".into(),
        "cel.bind(all, lists.range(3000), all.all(a, all.all(b, a + b >= 0))) || true".into(),
        "cel.bind(all, lists.range(3000), all.exists(a, all.exists(b, value.lacks)))".into(),
        "cel.bind(all, lists.range(3000), all.map(a, all))".into(),
        "cel.bind(all, lists.range(30000), all.all(a, a in all))".into(),
        doubled(&wide("a", " + "), "value.s"),
        doubled(&format!("[{}]", wide("a", ", ")), "value"),
        doubled("a.replace('', a)", "value.s"),
        "lists.range(20000).all(n, !value.s.matches('x' + string(n)))".into(),
    ] {
        assert!(outcome(&text).contains("runs past its budget"), "{text}: {}", outcome(&text));
    }
    let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
    assert!(evaluate_on("[[value]]", &deep).unwrap_err().contains("nested more than 100 deep"));
}

#[test]
fn an_expression_that_is_too_long_or_too_deep_is_refused() {
    let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(600), close.repeat(600));
    for text in [
        nested("(", ")"),
        nested("[", "]"),
        nested("", "+1"),
        nested("int(", ")"),
        nested("1?1:", ""),
        format!("value{}", ".a".repeat(2_000)),
    ] {
        assert!(outcome(&text).starts_with("test: "), "{}", &text[..20]);
    }
    assert!(outcome(&"1".repeat(5_000)).contains("the limit is 4096"));
    assert_eq!(outcome(&["1"; 60].join(" + ")), "60");
}

#[test]
fn no_function_panics_on_any_arguments() {
    let values = [
        "null",
        "true",
        "0",
        "-1",
        "9223372036854775807",
        "-9223372036854775807 - 1",
        "value.big",
        "0.0 / 0.0",
        "1e308",
        "''",
        "'é%s%.99f'",
        "'+99:99'",
        "'UTC'",
        "'9999999999999h'",
        "b'\\xff'",
        "[]",
        "[0.5, 'é', {}]",
        "{}",
        "timestamp('0001-01-01T00:00:00Z')",
        "timestamp('9999-12-31T23:59:59.999999999Z')",
        "duration('-2562047h')",
    ];
    let all = format!("[{}]", values.join(", "));
    let own = functions::ALL.iter().map(|it| (it.name, it.arguments.clone())).filter(|(name, _)| !name.ends_with('_'));
    let calls = own.chain(library::FUNCTIONS.map(|(name, _, counts)| (name, counts))).flat_map(|(name, counts)| {
        counts
            .take_while(|count| *count <= 3)
            .map(move |count| format!("{name}({})", ["a", "b", "c"][..count].join(", ")))
    });
    for call in calls.chain(["+", "-", "*", "/", "%", "<", "in"].map(|operator| format!("a {operator} b"))) {
        let third = if call.ends_with("c)") { "[all[3], all[4], all[10]]" } else { "[0]" };
        let on = |firsts: &str| {
            outcome(&format!(
                "cel.bind(all, {all}, {firsts}.all(a, all.all(b, {third}.all(c, [{call}] != [] || true))))"
            ))
        };
        // A call that uses the budget up keeps the rest from being made.
        for outcome in if on("all") == "true" { Vec::new() } else { values.map(|a| on(&format!("[{a}]"))).to_vec() } {
            assert!(outcome == "true" || outcome.contains("past its budget"), "{call}: {outcome}");
        }
    }
}

#[test]
fn a_mistake_is_found_before_any_record_with_its_place() {
    let address = Fields::named([("city", Fields::none())]);
    let value = Fields::named([("name", Fields::none()), ("homes", Fields::list(address)), ("any", Fields::default())]);
    let mistake = |text: &str| {
        let setup = Setup { input: Shape { value: value.clone(), ..Shape::default() }, ..Setup::default() };
        Expression::new(&text.into(), "where", &setup).err().map(|why| (setup.blamed.get().unwrap().1, why))
    };
    for (text, offset, wanted) in [
        ("'é' + valeu.name", 6, "did you mean value?"),
        ("value.nmae", 5, "did you mean name?"),
        ("value.name.first", 10, "has no fields"),
        ("value.homes.all(home, home.cty == '')", 26, "did you mean city?"),
        ("value.homes[0]['town']", 14, "use one of: city"),
        ("value.name.startWith('a')", 20, "did you mean startsWith?"),
        ("duration('1d')", 8, "with h, m, s or ms"),
        ("timestamp('2026-01-02')", 9, "this is no timestamp"),
        ("size()", 4, "number of arguments"),
        ("value.name.matches('(')", 19, "no regular expression"),
        ("1 +\n 'é' + )", 11, "this is not CEL"),
    ] {
        assert!(
            mistake(text).is_some_and(|found| found.0 == offset && found.1.contains(wanted)),
            "{text}: {:?}",
            mistake(text)
        );
    }
    assert_eq!(mistake("value.any.thing + value.homes.map(home, home.city)[0]"), None);
}
