//! The files that Confluent's clients import without a reference in the registry, as far as they are in common use.

pub(super) fn source(name: &str) -> Option<String> {
    let (package, body) = match name {
        "google/type/date.proto" => ("google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
        "google/type/latlng.proto" => ("google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
        "google/type/money.proto" => {
            ("google.type", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }")
        }
        "google/type/timeofday.proto" => (
            "google.type",
            "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
        ),
        "confluent/type/decimal.proto" => {
            ("confluent.type", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }")
        }
        "confluent/meta.proto" => (
            "confluent",
            r#"import "google/protobuf/descriptor.proto";
            message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
            message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
            extend google.protobuf.FileOptions { Meta file_meta = 1088; }
            extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
            extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
            extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
        ),
        _ => return None,
    };
    Some(format!("syntax = 'proto3'; package {package}; {body}"))
}
