//! The YAML at the top of a `SKILL.md`, read as leniently as Codex reads it.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FrontMatter {
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    /// How skills written for other agents say that only the user may invoke them.
    #[serde(rename = "disable-model-invocation")]
    pub(super) host_only: yaml_serde::Value,
}

/// The YAML between the first two `---` lines, and the body after them.
pub(super) fn split(text: &str) -> Option<(&str, &str)> {
    let (opening, rest) = text.trim_start().split_once(['\n', '\r'])?;
    (opening.trim() == "---").then_some(())?;
    let mut end = 0;
    for line in rest.split_inclusive(['\n', '\r']) {
        if line.trim_end() == "---" {
            return Some((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
    }
    None
}

pub(super) fn parse(yaml: &str) -> Result<FrontMatter, yaml_serde::Error> {
    yaml_serde::from_str(yaml).or_else(|error| yaml_serde::from_str(&quote_prose(yaml)).map_err(|_| error))
}

/// People write `description: Use when: …` and `argument-hint: [file] <line>`, which are not YAML until they are
/// quoted.
fn quote_prose(yaml: &str) -> String {
    let (mut quoted, mut block_indent) = (String::new(), None);
    // Text pasted from a web page has no-break spaces, which YAML does not take for spaces.
    for line in yaml.replace('\u{a0}', " ").lines() {
        let indent = line.len() - line.trim_start().len();
        // The lines of a `|` or `>` block are text already.
        block_indent = block_indent.filter(|&block| indent > block || line.trim().is_empty());
        match line.split_once(": ").map(|(key, value)| (key, value.trim())).filter(|_| block_indent.is_none()) {
            Some((_, value)) if value.starts_with(['|', '>']) => {
                block_indent = Some(indent);
                quoted += line;
            }
            Some((key, value)) if is_prose(key.trim(), value) => {
                quoted += &format!("{key}: '{}'", value.replace('\'', "''"))
            }
            _ => quoted += line,
        }
        quoted.push('\n');
    }
    quoted
}

fn is_prose(key: &str, value: &str) -> bool {
    match yaml_serde::from_str::<yaml_serde::Value>(value) {
        Ok(yaml_serde::Value::Mapping(_)) => !value.starts_with('{') || key == "description",
        Ok(yaml_serde::Value::Sequence(_)) => key == "description",
        Ok(_) => false,
        // A quote that does not close on this line may close on the next.
        Err(_) => !value.starts_with(['"', '\'']) || value[1..].contains(&value[..1]),
    }
}

/// YAML 1.1 spelled booleans in many ways, and people still do.
pub(super) fn as_flag(value: &yaml_serde::Value) -> Option<bool> {
    value.as_bool().or_else(|| match &*value.as_str()?.to_ascii_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    })
}
