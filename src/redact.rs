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

/// As [`redact`], for a message from the model's service, which may quote a key of any form.
pub(crate) fn redact_service_message(text: &str) -> String {
    const LOOK_BACK: usize = 3;
    let text = redact(text);
    let mut kept = String::new();
    // How many more words may be the value in a phrase such as "API key provided: VALUE".
    let mut words_after_label = 0_usize;
    for piece in text.split_inclusive(|c| !in_key(c)) {
        let word = piece.trim_end_matches(|c| !in_key(c));
        let is_labelled = words_after_label > 0 && word.len() >= 6 && !is_plain_word(word);
        if is_labelled || looks_random(word) {
            kept += &piece.replacen(word, "[API key]", 1);
        } else {
            kept += piece;
        }
        let lower = word.to_lowercase();
        if ["key", "token", "bearer", "secret", "credential"].iter().any(|label| lower.ends_with(label)) {
            words_after_label = LOOK_BACK;
        } else if !word.is_empty() {
            words_after_label = words_after_label.saturating_sub(1);
        }
    }
    kept
}

fn is_plain_word(word: &str) -> bool {
    word.chars().skip(1).all(|c| c.is_ascii_lowercase()) || word.chars().all(|c| c.is_ascii_digit())
}

/// Whether a word has a long run that mixes letters and digits, as generated keys do and the names of models do not.
fn looks_random(word: &str) -> bool {
    word.split(['-', '_']).any(|run| {
        run.len() >= 12 && run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic())
    })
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
