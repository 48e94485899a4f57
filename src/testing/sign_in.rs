//! Made-up credentials, in the form that Codex stores and that the stand-in reads back.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::SystemTime,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

const TOKEN_LIFE_SECONDS: u64 = 10 * 24 * 60 * 60;

/// Who a [hosted](super::TestKit::hosted) kit's Codex is signed in as.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignIn {
    /// A ChatGPT account on the Plus plan, with this id. Its address is `ID@example.invalid`.
    ChatGpt(String),
    /// The same on the Enterprise plan, for which Codex fetches its administrator's
    /// [requirements](super::Service::requirements).
    Enterprise(String),
    /// This API key.
    ApiKey(String),
    /// Nobody.
    SignedOut,
}

impl SignIn {
    pub(super) fn auth_json(&self) -> Option<Value> {
        match self {
            Self::ChatGpt(account) | Self::Enterprise(account) => {
                let plan = if matches!(self, Self::Enterprise(_)) { "enterprise" } else { "plus" };
                let mut tokens = issue_tokens(account, plan);
                tokens["account_id"] = account.as_str().into();
                // Codex goes by the expiry inside the token, so any time will do for the last refresh.
                Some(json!({ "auth_mode": "chatgpt", "last_refresh": "2026-01-01T00:00:00Z", "tokens": tokens }))
            }
            Self::ApiKey(key) => Some(json!({ "auth_mode": "apikey", "OPENAI_API_KEY": key })),
            Self::SignedOut => None,
        }
    }
}

/// A set of tokens that was never issued before. The refresh token is the account's id.
pub(super) fn issue_tokens(account: &str, plan: &str) -> Value {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let claims = json!({
        "jti": SERIAL.fetch_add(1, Ordering::Relaxed).to_string(),
        "email": format!("{account}@example.invalid"),
        "exp": now + TOKEN_LIFE_SECONDS,
        "https://api.openai.com/auth": { "chatgpt_plan_type": plan, "chatgpt_account_id": account },
    });
    let parts = [json!({ "alg": "none" }).to_string(), claims.to_string(), "unsigned".to_owned()];
    let token = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    json!({ "id_token": token, "access_token": token, "refresh_token": account })
}
