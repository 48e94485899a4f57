use std::time::Duration;

use crate::support::*;

async fn with_retries(batch_timeout: Duration) -> Host {
    Host::with(&["read"], |kit| {
        let file = kit.home().join("config.toml");
        let settings =
            std::fs::read_to_string(&file).unwrap().replace("stream_max_retries = 0", "stream_max_retries = 2");
        std::fs::write(file, settings).unwrap();
        let mut config = kit.config();
        config.batch_timeout = batch_timeout;
        config
    })
    .await
}

#[tokio::test]
async fn each_failure_of_the_model_has_its_type_and_the_session_goes_on() {
    let mut host = Host::new(&[]).await;
    let failed = |code: &str, message: &str| {
        Reply::new()
            .event(json!({ "type": "response.failed", "response": { "error": { "code": code, "message": message } } }))
            .disconnect()
    };
    for (reply, expected, retryable) in [
        (Reply::http_error(401, "invalid_api_key"), "Auth", false),
        (Reply::http_error(403, "forbidden"), "Auth", false),
        (Reply::http_error(404, "model_not_found"), "Model", false),
        (Reply::http_error(400, "invalid_value"), "Model", false),
        (Reply::http_error(400, "context_length_exceeded"), "ContextOverflow", false),
        (failed("context_length_exceeded", "Too long."), "ContextOverflow", false),
        (Reply::http_error(408, "timeout"), "Transport", true),
        (Reply::http_error(429, "slow"), "RateLimit", true),
        (failed("rate_limit_exceeded", "Rate limit reached."), "RateLimit", true),
        (Reply::http_error(429, "usage_limit_reached"), "Quota", false),
        (Reply::http_error(500, "server_error"), "Server", true),
        (Reply::http_error(503, "server_is_overloaded"), "Server", true),
        (say("All of it.").disconnect(), "Transport", true),
    ] {
        let error = host.try_step([reply]).await.unwrap_err();
        assert!(
            format!("{error:?}").starts_with(&format!("{expected}(")) && error.is_retryable() == retryable,
            "{expected}: {error:?}"
        );
    }
    host.turn([say("Back.")]).await;
    assert_eq!((host.lease(), host.sent().messages("assistant").len()), (Lease::Rebuilt(Rebuild::Retry), 0));
}

#[tokio::test]
async fn a_model_that_cannot_be_reached_fails_instead_of_retrying_for_ever() {
    let mut host = Host::new(&[]).await;
    host.kit.model = codex_dynamic_tools::testing::ScriptedModel::start().await.unwrap();
    assert!(matches!(host.try_step([]).await, Err(Error::Transport(_))));
}

#[tokio::test]
async fn an_echoed_api_key_is_kept_out_of_the_error() {
    let mut host = Host::new(&[]).await;
    let error = host.try_step([Reply::http_error(401, "key 'sk-proj-abc123'.")]).await.unwrap_err().to_string();
    assert!(error.contains("key '[API key]'.") && !error.contains("abc123"), "{error}");
}

#[tokio::test]
async fn a_missing_codex_says_how_to_install_it() {
    let error = Provider::start(Config::builder().codex("/nowhere/codex").build()).await.unwrap_err();
    assert!(matches!(error, Error::CodexNotFound(_)) && error.to_string().contains("npm install -g @openai/codex"));
}

#[tokio::test]
async fn a_broken_config_is_named_without_its_secrets() {
    for broken in
        ["experimental_bearer_token = \"hunter2", "[mcp_servers.git]\ncommand = \"true\"\nenv = \"TOKEN=hunter2\""]
    {
        let mut host = Host::new(&[]).await;
        append_config(&host.kit, broken);
        let error = host.try_step([]).await.unwrap_err().to_string();
        assert!(["config.toml", "mcp_servers.git.env"].iter().any(|place| error.contains(place)), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_key_in_the_models_address_reaches_neither_an_error_nor_the_log() {
    let mut host = with_retries(FOREVER).await;
    append_config(&host.kit, r#"query_params = { key = "hunter2" }"#);
    host.turn([Reply::http_error(502, "bad_gateway"), say("Done.")]).await;
    assert!(host.actions().len() == 1 && !json!(host.log).to_string().contains("hunter2"));
    let error = host.try_step(vec![Reply::http_error(401, "invalid_api_key"); 3]).await.unwrap_err().to_string();
    assert!(error.contains("http://127.0.0.1") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn reasoning_that_the_service_cannot_decrypt_is_set_aside() {
    let mut host = Host::new(&[]).await;
    host.turn([Reply::new().think("Another account's.").say("Hello.")]).await;
    host.provider.release("session");
    host.turn([Reply::http_error(400, "invalid_encrypted_content"), say("Still here.")]).await;
    assert!(
        host.sent().items().all(|item| item["type"] != "reasoning") && host.sent().messages("assistant") == ["Hello."]
    );
}

#[tokio::test]
async fn a_permanent_failure_stays_permanent_after_some_text() {
    let mut host = with_retries(FOREVER).await;
    let filtered =
        json!({ "type": "response.incomplete", "response": { "incomplete_details": { "reason": "content_filter" } } });
    let error = host.try_step([say("Some").event(filtered).disconnect()]).await.unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("content_filter"), "{error:?}");
}

#[tokio::test]
async fn a_retry_by_codex_is_invisible_before_any_text_and_a_retryable_error_after_some() {
    let mut host = with_retries(FOREVER).await;
    host.turn([Reply::new().disconnect(), say("Once.")]).await;
    assert_eq!((host.streamed(), host.actions()[0].category), ("Once.".to_owned(), Category::Diagnostic));

    for partial in [Reply::new().begin_saying("Twice"), say("Twice")] {
        assert!(matches!(host.try_step([partial.disconnect()]).await, Err(Error::Transport(_))));
        assert_eq!(host.streamed(), "Twice");
    }
    host.turn([say("Twice.")]).await;
    assert_eq!((host.sent().messages("assistant"), host.requests()), (vec!["Once.".to_owned()], 5));
}

#[tokio::test]
async fn a_stream_that_drops_after_a_call_neither_hangs_nor_repeats_it() {
    let mut host = with_retries(Duration::from_millis(200)).await;
    assert_eq!(host.turn([say("Reading.").call("read", json!({})).disconnect(), say("Done.")]).await, ["read {}"]);
    assert_eq!((host.lease(), host.streamed(), host.requests()), (Lease::Continued, "Done.".to_owned(), 2));
    assert_eq!(
        (host.sent().messages("assistant"), host.sent().outputs()),
        (vec!["Reading.".to_owned()], vec!["read {}".to_owned()])
    );
}

#[tokio::test]
async fn a_call_that_comes_after_a_long_silence_takes_the_next_step_and_no_extra_request() {
    let mut host = with_retries(Duration::from_millis(100)).await;
    let slow = Reply::new().call("read", json!(1)).pause(Duration::from_secs(2)).call("read", json!(2));
    assert_eq!(host.round([slow]).await, ["read 1"]);
    assert_eq!(host.turn([say("Done.")]).await, ["read 2"]);
    assert_eq!((host.lease(), host.requests(), host.sent().outputs().len()), (Lease::Continued, 2, 2));
}

#[tokio::test]
async fn the_rest_of_a_slow_response_is_dropped_if_the_host_has_spoken_or_shown_half_of_its_words() {
    let mut host = with_retries(Duration::from_millis(200)).await;
    host.round([call("read").pause(Duration::from_secs(2)).call("read", json!("stale"))]).await;
    host.log.push(Entry::user("Stop."));
    assert!(host.turn([say("Stopped.")]).await.is_empty());
    assert_eq!(host.lease(), Lease::Rebuilt(Rebuild::OutOfStep));

    host.turn([call("read").begin_saying("Half").pause(FOREVER), say("Done.")]).await;
    assert_eq!(host.sent().messages("assistant"), ["Stopped.", "Half"]);
}

#[tokio::test]
async fn no_timeout_of_ours_cuts_off_a_silent_model_or_a_slow_host() {
    let silence = Duration::from_secs(scale("SILENCE_SECONDS", 6) as u64);
    let mut host = Host::with(&["read"], |kit| {
        let mut config = kit.config();
        (config.request_timeout, config.idle_timeout, config.batch_timeout) =
            (Duration::from_secs(5), silence / 20, silence / 20);
        config
    })
    .await;
    host.round([Reply::new().pause(silence).call("read", json!({}))]).await;
    tokio::time::sleep(Duration::from_secs(scale("TOOL_SECONDS", 6) as u64)).await;
    host.turn([say("Done.")]).await;
    assert_eq!((host.lease(), host.requests()), (Lease::Continued, 2));
}
