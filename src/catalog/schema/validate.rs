//! Checks a value against its full schema, and lists what is wrong in words that a model can act on.

use jsonschema::{Draft, ValidationError, Validator, error::ValidationErrorKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_PROBLEMS: usize = 8;
const MAX_PROBLEM_BYTES: usize = 400;

/// No reference is fetched, from the network or from a file.
pub(crate) fn compile(schema: &Value) -> Result<Validator, String> {
    let options = || jsonschema::options().offline().should_validate_formats(true).should_ignore_unknown_formats(true);
    options().build(schema).or_else(|error| {
        // Many schemas in an older draft do not say which.
        let older = [Draft::Draft7, Draft::Draft4].into_iter().filter(|_| schema.get("$schema").is_none());
        older.filter_map(|draft| options().with_draft(draft).build(schema).ok()).next().ok_or_else(|| problem(&error))
    })
}

pub(crate) fn check(validator: &Validator, arguments: &Value) -> Result<(), String> {
    if validator.is_valid(arguments) {
        return Ok(());
    }
    Err(as_list(validator.iter_errors(arguments).take(MAX_PROBLEMS).map(|error| problem(&error))))
}

/// Reads the checked value as the handler's type, which may be narrower than its schema can say.
pub(crate) fn parse<A: DeserializeOwned>(arguments: &Value) -> Result<A, String> {
    // Tracking the path doubles the cost of a parse, so it is only done to explain a failure.
    A::deserialize(arguments).or_else(|_| serde_path_to_error::deserialize(arguments)).map_err(|error| {
        let path = error.path().to_string();
        as_list([at(path.trim_start_matches('.'), error.inner().to_string())].into_iter())
    })
}

fn as_list(problems: impl Iterator<Item = String>) -> String {
    problems.map(|problem| format!("- {problem}")).collect::<Vec<_>>().join("\n")
}

fn problem(error: &ValidationError<'_>) -> String {
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    match error.kind() {
        // "Not valid under any of the schemas" does not say what would be.
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let options: Vec<_> =
                context.iter().filter_map(|branch| branch.first()).take(MAX_PROBLEMS).map(problem).collect();
            at(&path, format!("no allowed form fits: {}", options.join("; or ")))
        }
        // The model has the value already, and a long one would crowd out what was expected.
        _ if error.instance().to_string().len() > 80 => at(&path, error.masked().to_string()),
        _ => at(&path, error.to_string()),
    }
}

fn at(path: &str, mut problem: String) -> String {
    problem.truncate(problem.floor_char_boundary(MAX_PROBLEM_BYTES));
    if path.is_empty() { problem } else { format!("`{path}`: {problem}") }
}
