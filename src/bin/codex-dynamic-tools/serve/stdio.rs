//! Lines in from the host, and lines out to it.

use std::time::Duration;

use codex_dynamic_tools::limits::LINE_BYTES;
use serde_json::Value;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin},
    sync::mpsc,
    task::JoinHandle,
};

const BUFFER: usize = 256 * 1024;
/// A host that reads slowly holds the steps back beyond this many lines.
const BACKLOG: usize = 1024;

pub struct Input(BufReader<Stdin>);

impl Default for Input {
    fn default() -> Self {
        Self(BufReader::with_capacity(BUFFER, io::stdin()))
    }
}

impl Input {
    /// The next line, or why it cannot be read. `None` at the end.
    pub async fn next(&mut self) -> Option<Result<String, String>> {
        let mut line = self.up_to(LINE_BYTES + 1).await?;
        if line.len() > LINE_BYTES {
            while !line.ends_with(b"\n") {
                line = self.up_to(BUFFER).await?;
            }
            return Some(Err(format!("the line is longer than {LINE_BYTES} bytes")));
        }
        mend_surrogates(&mut line);
        Some(String::from_utf8(line).map_err(|_| "the line is not UTF-8".to_owned()))
    }

    async fn up_to(&mut self, limit: usize) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.0).take(limit as u64).read_until(b'\n', &mut line).await.ok().filter(|&read| read > 0).map(|_| line)
    }
}

/// A JavaScript string can hold half a surrogate pair, as when a tool's output is cut in the middle of an emoji. JSON can
/// spell that and Rust cannot hold it, so each such escape becomes `\ufffd`.
fn mend_surrogates(line: &mut [u8]) {
    let unit = |line: &[u8], at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut from = 0;
    while let Some(found) = line.get(from..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        let at = from + found;
        // Two bytes on is past an escaped backslash.
        from = at + 2;
        match unit(line, at) {
            Some(0xD800..0xDC00) if matches!(unit(line, at + 6), Some(0xDC00..0xE000)) => from = at + 12,
            Some(0xD800..0xE000) => line[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
    }
}

#[derive(Clone)]
pub struct Output(mpsc::Sender<String>);

impl Output {
    /// Cancel safe: the line is either queued whole or not at all.
    pub async fn send(&self, id: &Value, field: &str, value: &Value) {
        // Fails only when the host has stopped reading, and then its stdin closes too.
        let _ = self.0.send(format!("{{\"id\":{id},\"{field}\":{value}}}\n")).await;
    }
}

pub struct Writer(JoinHandle<io::Result<()>>);

impl Writer {
    /// Waits for the last lines, but not for a host that no longer reads them.
    pub async fn finish(self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.0).await;
    }
}

pub fn output() -> (Output, Writer) {
    let (sender, mut lines) = mpsc::channel::<String>(BACKLOG);
    let writer = tokio::spawn(async move {
        let (mut stdout, mut batch) = (io::stdout(), Vec::new());
        while lines.recv_many(&mut batch, BACKLOG).await > 0 {
            stdout.write_all(std::mem::take(&mut batch).concat().as_bytes()).await?;
            stdout.flush().await?;
        }
        Ok(())
    });
    (Output(sender), Writer(writer))
}
