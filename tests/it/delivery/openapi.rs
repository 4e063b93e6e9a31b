//! The OpenAPI document, against the server that serves it.

use super::*;
use crate::support::wait_for;

/// Follows a `$ref`.
fn resolved<'d>(document: &'d Value, part: &'d Value) -> &'d Value {
    part["$ref"].as_str().map_or(part, |to| document.pointer(&to[1..]).unwrap_or_else(|| panic!("{to} is missing")))
}

#[test]
fn every_operation_answers_as_described_and_tells_of_an_unknown_parameter() {
    let mut app = app();
    app.edit(|topology| topology["processors"]["latest"] = json!({"type": "table", "inputs": ["wakes"]}));
    let instance = run(&app);
    app.send("wakes", [wake("ops", 1, true), wake("ops", 2, false)]);
    app.send("responses", [Event::terminal("ops", "m", true).signed("runner-1"), Event::terminal("ops", "m", false)]);
    let get = |path: &str| curl(&instance, "general", path, &[]).1;
    wait_for("something of each sort", || {
        get("/v1/groups/ops")["rejected"] == 1
            && get("/v1/held")["held_total"] == 1
            && get("/v1/tables/latest/ops")["key"] == "ops"
    });

    let (document, mut operations) = (get("/v1/openapi.json"), 0);
    for (template, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let path = template.replace("tables/{name}", "tables/latest").replace("{name}", "lanes");
            let path = ["{key}", "{id}", "{lane}"].iter().fold(path, |path, variable| path.replace(variable, "ops"));
            let parameters = Vec::from_iter(
                operation["parameters"].as_array().into_iter().flatten().map(|it| resolved(&document, it)),
            );
            assert_eq!(
                parameters.iter().filter(|it| it["in"] == "path").count(),
                template.matches('{').count(),
                "{template}"
            );
            let (token, body) = if method == "post" {
                ("of-ops", &["-d", r#"{"upto":1,"digest":1}"#][..])
            } else {
                ("general", &[][..])
            };

            let (status, answer) = curl(&instance, token, &path, body);
            assert_eq!(status, 200, "{path}: {answer}");
            let described = resolved(&document, &operation["responses"]["200"]);
            if let Some(schema) = described["content"]["application/json"].get("schema") {
                let whole = json!({"allOf": [schema], "components": document["components"]});
                jsonschema::validate(&whole, &answer).unwrap_or_else(|why| panic!("{path}: {why}"));
            }

            let (status, answer) = curl(&instance, token, &format!("{path}?lmit=1"), &[body, &["-i"]].concat());
            assert_eq!(status, if operation["x-lenient"] == true { 200 } else { 400 }, "{path}");
            assert!(answer.as_str().unwrap().contains("unknown parameter"), "{path}: {answer}");
            for name in parameters.iter().filter(|it| it["in"] == "query").map(|it| it["name"].as_str().unwrap()) {
                let (_, answer) = curl(&instance, token, &format!("{path}?{name}=0"), &[body, &["-i"]].concat());
                assert!(!answer.as_str().unwrap().contains("unknown parameter"), "{path}: {answer}");
            }
            let reached = curl(&instance, "of-ops", &path, body).0 == 200;
            assert_eq!(reached, operation["x-permission"].is_string() || operation["security"] == json!([]), "{path}");
            operations += 1;
        }
    }
    assert_eq!(operations, 21);
    let manual = fs::read_to_string(crate::support::repository().join("docs/http.md")).unwrap();
    let unlisted = Vec::from_iter(
        document["paths"].as_object().unwrap().keys().filter(|path| !manual.contains(&format!("{path}`"))),
    );
    assert_eq!(unlisted, [""; 0], "docs/http.md lacks these");
}
