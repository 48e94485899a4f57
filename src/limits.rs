//! Every size limit in one place. `docs/limits.md` says what happens past each.

const MIB: usize = 1024 * 1024;

/// One JSON line read from Codex, or by `serve` from its host.
pub const LINE_BYTES: usize = 256 * MIB;

/// The text of one tool result that a script reads.
pub const RESULT_BYTES: usize = 32 * MIB;

/// The text of one tool result that the model reads. The service refuses more than 10 MiB, and a failure adds a prefix.
pub const MODEL_RESULT_BYTES: usize = 10 * MIB - 100;

/// The characters of one call's arguments in a history. The service refuses more.
pub const ARGUMENT_CHARS: usize = MIB;

/// Model requests in a row in which a call is refused and none is handed off.
pub const REFUSED_REQUESTS: u32 = 10;

/// Requests that Codex may make for one model response while the service keeps failing.
pub const FAILED_REQUESTS: u32 = 12;

/// How often the model is asked for one typed answer, the first time included.
pub const ANSWER_ATTEMPTS: u32 = 3;

/// One image, before base64.
pub const IMAGE_BYTES: usize = 32 * MIB;

/// All the images sent in one step, before base64.
pub const STEP_IMAGE_BYTES: usize = 128 * MIB;

/// Everything that Codex sends for one step, and so the most that waits for a slow consumer.
pub const STEP_OUTPUT_BYTES: usize = 256 * MIB;

/// Tools in one catalog.
pub const TOOLS: usize = 100_000;

/// MCP tools that are sent with every request. With more, all of them are deferred.
pub const LISTED_MCP_TOOLS: usize = 100;

/// Skills in one catalog.
pub const SKILLS: usize = 250_000;

/// Levels of nesting in a declared schema, and in a call's arguments. Codex stops parsing a message at 128.
pub const JSON_DEPTH: usize = 100;

/// Subschemas in one schema, counting a `$ref`'s target at every use.
pub const SCHEMA_EXPANSION: usize = 1_000_000;
