//! A record's filters in Envoy's terms.

use regex::Regex;
use serde_json::{Value, json};

use super::api::{Filter, HeaderMatcher, StatusCodeMatcher};

const CONNECTION_MANAGER: &str = "envoy.filters.network.http_connection_manager";
const CONNECTION_MANAGER_TYPE: &str =
    "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const LOGGER_TYPE: &str = "type.googleapis.com/envoy.extensions.access_loggers.grpc.v3.HttpGrpcAccessLogConfig";

/// The patch that sends the matching requests to the Envoy cluster `collector`, or all that is wrong with the filters.
pub(super) fn patch(filters: &[Filter], log_name: &str, collector: &str) -> Result<Value, Vec<String>> {
    let mut log = json!({
        "name": "envoy.access_loggers.http_grpc",
        "typed_config": {
            "@type": LOGGER_TYPE,
            "common_config": {
                "log_name": log_name,
                "transport_api_version": "V3",
                "grpc_service": {"envoy_grpc": {"cluster_name": collector}},
            },
        },
    });
    if let Some(condition) = condition(filters)? {
        log["filter"] = condition;
    }
    Ok(json!({
        "applyTo": "NETWORK_FILTER",
        "match": {"listener": {"filterChain": {"filter": {"name": CONNECTION_MANAGER}}}},
        "patch": {
            "operation": "MERGE",
            "value": {"typed_config": {"@type": CONNECTION_MANAGER_TYPE, "access_log": [log]}},
        },
    }))
}

/// There is none if everything is logged, as it is when any one alternative has no matcher.
fn condition(filters: &[Filter]) -> Result<Option<Value>, Vec<String>> {
    let (mut alternatives, mut errors) = (Vec::new(), Vec::new());
    for (index, filter) in filters.iter().enumerate() {
        let mut parts = Vec::new();
        let code = filter.status_code_matcher.iter().map(status_code);
        for part in code.chain(filter.header_matcher.iter().map(header)) {
            match part {
                Ok(part) => parts.push(part),
                Err(error) => errors.push(format!("filters[{index}].{error}")),
            }
        }
        alternatives.push(combine("and_filter", parts));
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    Ok(alternatives.into_iter().collect::<Option<_>>().and_then(|all| combine("or_filter", all)))
}

/// Envoy refuses a wrapper around fewer than two.
fn combine(wrapper: &str, mut children: Vec<Value>) -> Option<Value> {
    if children.len() < 2 { children.pop() } else { Some(json!({wrapper: {"filters": children}})) }
}

fn status_code(matcher: &StatusCodeMatcher) -> Result<Value, String> {
    let code = matcher.value.unwrap_or_default();
    if !(100..=599).contains(&code) {
        return Err(format!("statusCodeMatcher.value: {code} is not a status code from 100 to 599"));
    }
    let value = json!({"default_value": code, "runtime_key": format!("decklog.access_log.status_code.{code}")});
    Ok(json!({"status_code_filter": {"comparison": {"op": matcher.comparator.unwrap_or_default(), "value": value}}}))
}

fn header(matcher: &HeaderMatcher) -> Result<Value, String> {
    let [name, value] = [&matcher.name, &matcher.value].map(|text| text.as_deref().unwrap_or_default());
    if name.is_empty() || name.contains(char::is_control) {
        return Err(format!("headerMatcher.name: {name:?} is not the name of a header"));
    }
    let is_inverted = matcher.invert_match == Some(true);
    let test = |how: &str, what: Value| {
        let mut header = json!({"name": name, how: what});
        if is_inverted {
            header["invert_match"] = true.into();
        }
        json!({"header_filter": {"header": header}})
    };
    let presence = test("present_match", true.into());
    if value.is_empty() {
        return Ok(presence);
    }
    let text = if matcher.regex == Some(true) { safe_regex(value)? } else { json!({"exact": value}) };
    let content = test("string_match", text);
    // In Envoy an absent header fails a test of its value, inverted or not.
    Ok(if is_inverted { json!({"or_filter": {"filters": [presence, content]}}) } else { content })
}

fn safe_regex(pattern: &str) -> Result<Value, String> {
    Regex::new(pattern).map_err(|error| {
        // The lines before the last draw the pattern.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("headerMatcher.value: {pattern:?} is not a regular expression: {cause}")
    })?;
    Ok(json!({"safe_regex": {"regex": pattern}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(filters: Value) -> Result<Option<Value>, Vec<String>> {
        condition(&serde_json::from_value::<Vec<Filter>>(filters).unwrap())
    }

    /// Whether Envoy, as its documentation has it, logs a response whose request had this value of the header `h`.
    fn logs(filter: &Value, code: i64, header: Option<&str>) -> bool {
        let (kind, body) = filter.as_object().unwrap().iter().next().unwrap();
        let children = || {
            let children = body["filters"].as_array().unwrap();
            assert!(children.len() >= 2, "{filter}");
            children.iter().map(|child| logs(child, code, header)).collect::<Vec<_>>()
        };
        match kind.as_str() {
            "and_filter" => !children().contains(&false),
            "or_filter" => children().contains(&true),
            "status_code_filter" => {
                let value = body["comparison"]["value"]["default_value"].as_i64().unwrap();
                match body["comparison"]["op"].as_str().unwrap() {
                    "EQ" => code == value,
                    "GE" => code >= value,
                    "LE" => code <= value,
                    other => panic!("{other}"),
                }
            }
            "header_filter" => {
                let (test, is_inverted) = (&body["header"]["string_match"], body["header"]["invert_match"] == true);
                let matches = |value: &str| match test["safe_regex"]["regex"].as_str() {
                    Some(pattern) => Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(value),
                    None => test["exact"] == value,
                };
                if body["header"]["present_match"] == true {
                    header.is_some() != is_inverted
                } else {
                    header.is_some_and(|value| matches(value) != is_inverted)
                }
            }
            other => panic!("{other}"),
        }
    }

    #[test]
    fn header_matchers_log_the_right_requests() {
        for (matcher, absent_ab_other) in [
            (json!({"name": "h"}), [false, true, true]),
            (json!({"name": "h", "value": "", "regex": true}), [false, true, true]),
            (json!({"name": "h", "invertMatch": true}), [true, false, false]),
            (json!({"name": "h", "value": "ab"}), [false, true, false]),
            (json!({"name": "h", "value": "a."}), [false, false, false]),
            (json!({"name": "h", "value": "a.", "regex": true}), [false, true, false]),
            (json!({"name": "h", "value": "ab", "invertMatch": true}), [true, false, true]),
            (json!({"name": "h", "value": "a.", "regex": true, "invertMatch": true}), [true, false, true]),
        ] {
            let filter = translate(json!([{"headerMatcher": matcher}])).unwrap().unwrap();
            assert_eq!([None, Some("ab"), Some("x")].map(|it| logs(&filter, 200, it)), absent_ab_other, "{matcher}");
        }
    }

    #[test]
    fn filters_are_alternatives_and_both_matchers_of_one_must_hold() {
        let filters = json!([
            {"statusCodeMatcher": {"value": 500, "comparator": "GE"}, "headerMatcher": {"name": "h"}},
            {"statusCodeMatcher": {"value": 404}},
            {"statusCodeMatcher": {"value": 100, "comparator": "LE"}},
        ]);
        let filter = translate(filters).unwrap().unwrap();
        let codes = [100, 200, 404, 405, 500, 599];
        assert_eq!(codes.map(|code| logs(&filter, code, None)), [true, false, true, false, false, false]);
        assert_eq!(codes.map(|code| logs(&filter, code, Some(""))), [true, false, true, false, true, true]);
    }

    #[test]
    fn no_filter_or_an_empty_one_logs_everything() {
        assert_eq!(translate(json!([])), Ok(None));
        assert_eq!(translate(json!([{"statusCodeMatcher": {"value": 500}}, {}])), Ok(None));
    }

    #[test]
    fn every_mistake_is_named_by_its_field() {
        let filters = json!([
            {"statusCodeMatcher": {"value": 99}, "headerMatcher": {"value": "x"}},
            {"statusCodeMatcher": {"value": 600}, "headerMatcher": {"name": "h", "value": "(", "regex": true}},
            {"statusCodeMatcher": {}, "headerMatcher": {"name": "h", "value": "("}},
        ]);
        assert_eq!(
            translate(filters).unwrap_err(),
            [
                "filters[0].statusCodeMatcher.value: 99 is not a status code from 100 to 599",
                "filters[0].headerMatcher.name: \"\" is not the name of a header",
                "filters[1].statusCodeMatcher.value: 600 is not a status code from 100 to 599",
                "filters[1].headerMatcher.value: \"(\" is not a regular expression: unclosed group",
                "filters[2].statusCodeMatcher.value: 0 is not a status code from 100 to 599",
            ]
        );
    }
}
