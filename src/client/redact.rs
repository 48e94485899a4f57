//! Passes on another program's words without the places where they are known to quote a credential.

const MAX_BYTES: usize = 2000;

/// Removes API keys, all of an address but its host, the line under a syntax error, and the value in a type error.
pub(crate) fn redact(text: &str) -> String {
    let is_quoted_source =
        |line: &&str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    let lines: Vec<_> = text.lines().filter(|line| !is_quoted_source(line)).map(without_value).collect();
    let text: String = lines.join("\n").split_inclusive(char::is_whitespace).map(host_only).collect();
    let mut text: String = text.split_inclusive(|c| !in_key(c)).map(without_key).collect();
    text.truncate(text.floor_char_boundary(MAX_BYTES));
    text
}

fn without_value(line: &str) -> String {
    let start = ["invalid type", "invalid value", "unknown variant"]
        .iter()
        .find_map(|words| Some(line.find(words)? + words.len()));
    match start.zip(line.rfind(", expected")).filter(|(start, end)| start <= end) {
        Some((start, end)) => [&line[..start], &line[end..]].concat(),
        None => line.to_owned(),
    }
}

/// Services take keys in the user part, in the path and in the query.
fn host_only(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let address = rest.trim_end().trim_end_matches([')', ',', '.', ':', '"', '`']);
    let authority = address.split(['/', '?', '#']).next().unwrap_or_default();
    format!("{scheme}://{}{}", authority.rsplit('@').next().unwrap_or_default(), &rest[address.len()..])
}

fn in_key(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_*".contains(c)
}

fn without_key(word: &str) -> String {
    match word.trim_end_matches(|c| !in_key(c)) {
        key if key.starts_with("sk-") => word.replacen(key, "[API key]", 1),
        _ => word.to_owned(),
    }
}
