//! Fifteen ways in which a Codex provider is known to go wrong. `docs/comparison.md` lists them by these numbers.

use std::time::Duration;

use crate::support::*;

async fn with_scripts() -> Host {
    let mut host = Host::new(&[]).await;
    host.tools = Inventory::new([spec("read").with_policy(exposed(Exposure::SCRIPTS))]);
    host
}

#[tokio::test]
async fn fault_01_mcp_and_odd_names_are_declared_and_called() {
    let long = "x".repeat(129);
    let names = ["mcp__docs__search", "a.b c", "工具", &long];
    let mut host = Host::new(&names).await;
    let reply = names.iter().fold(several(), |reply, name| reply.call(name, json!({})));
    assert_eq!(host.turn([reply, say("Done.")]).await, names.map(|name| format!("{name} {{}}")));
}

#[tokio::test]
async fn fault_02_an_unknown_skill_or_odd_arguments_do_not_end_the_turn() {
    let mut host = Host::new(&["read", "skill"]).await;
    host.log.push(skills(&["review"]));
    let replies = [
        Reply::new().call("skill", json!({ "name": "imagegen" })),
        Reply::new().call("read", json!([1])),
        say("Done."),
    ];
    assert_eq!(host.turn(replies).await, ["read [1]"]);
    assert!(!host.kit.model.requests()[0].body().to_string().contains("skill-creator"));
}

#[tokio::test]
async fn fault_03_several_new_messages_cost_one_request() {
    let mut host = Host::new(&["read"]).await;
    for round in 1..=15 {
        host.log.extend([Entry::user("Prompt."), Entry::user("Context.")]);
        host.round([call("read")]).await;
        host.log.extend([Entry::user("After the result."), Entry::user("And more.")]);
        host.round([say("Done.")]).await;
        assert_eq!((host.requests(), host.lease()), (2 * round, Lease::Continued));
        let sent = host.sent();
        let last: Vec<_> = sent.items().rev().take(4).map(|item| &item["type"]).collect();
        assert_eq!(last, ["message", "message", "function_call_output", "function_call"]);
    }
}

#[tokio::test]
async fn fault_04_a_slow_tool_in_a_script_causes_no_polling() {
    let mut host = with_scripts().await;
    host.kit.model.respond_with(|request| {
        match request.outputs().pop().unwrap().strip_prefix("Script running with cell ID ") {
            Some(rest) => {
                Reply::new().call_raw("w", None, "wait", &json!({ "cell_id": rest.lines().next() }).to_string())
            }
            None => say("Done."),
        }
    });
    // Longer than Codex 0.147.0 lets a script run before it asks the model again.
    host.round([Reply::new().script("text(await tools.deepseek_harness__read({}))")]).await;
    tokio::time::sleep(Duration::from_secs(scale("SLOW_TOOL_SECONDS", 12) as u64)).await;
    assert_eq!(host.requests(), 1);

    host.turn([]).await;
    assert_eq!(host.lease(), Lease::Continued);
    assert!(host.sent().outputs().pop().unwrap().ends_with("read {}"));
    assert!(host.requests() <= if host.is_old_codex().await { 3 } else { 2 });
}

#[tokio::test]
async fn fault_05_parallel_calls_are_one_step_in_the_models_order_and_survive_a_rebuild() {
    let mut host = Host::new(&["read", "skill"]).await;
    host.log.push(skills(&["review"]));
    let expected: Vec<_> = (0..6).map(|n| format!(r#"read {{"n":{n}}}"#)).collect();
    for (round, rebuild) in [false, true, false, false].into_iter().enumerate() {
        let reply = (0..6).fold(several(), |reply, n| match n {
            2 => reply.call("skill", json!({ "name": "refused" })).call("read", json!({ "n": n })),
            4 => reply.call_raw(&format!("malformed-{round}"), NAMESPACE, "read", "{").call("read", json!({ "n": n })),
            _ => reply.call("read", json!({ "n": n })),
        });
        assert_eq!(host.round([reply]).await, expected);
        if rebuild {
            host.provider.release("session");
        }
        host.round([say("Done.")]).await;
        let mut outputs = host.sent().outputs();
        let mut outputs = outputs.split_off(outputs.len() - 8);
        assert!(outputs.remove(2).contains("no skill named"));
        outputs.remove(4);
        assert_eq!(outputs, expected);
    }
    assert_eq!(host.requests(), 8);
}

#[tokio::test]
async fn fault_06_a_title_runs_beside_the_first_step_on_its_own_thread_without_tools() {
    let mut host = Host::new(&["read"]).await;
    host.kit.model.respond_with(|request| {
        if request.tool("deepseek_harness.read").is_some() { call("read") } else { say("A title") }
    });
    let title =
        Request::builder().session("session").purpose("session-title").log(&host.log).tools(&host.tools).build();
    let title = host.provider.step(title).finish();
    let (title, calls) = tokio::join!(title, host.round([]));
    assert_eq!((title.unwrap().message.text(), calls.len()), ("A title".to_owned(), 1));
    host.round([say("Done.")]).await;
    assert_eq!(host.lease(), Lease::Continued);
}

#[tokio::test]
async fn fault_07_usage_lands_on_the_step_that_spent_it_for_each_request() {
    let mut host = Host::new(&["read"]).await;
    let counts = |usage: &Usage| (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens);
    for n in 1..=8 {
        let outcome = host.step([call("unknown").usage(500, 0, 5), call("read").usage(1000 * n, 400, 20)]).await;
        let each: Vec<_> = host
            .events
            .iter()
            .filter_map(|e| if let Event::Usage(usage) = e { Some(counts(usage)) } else { None })
            .collect();
        assert_eq!(each, [(500, 0, 5), (1000 * n - 400, 400, 20)]);
        assert_eq!(outcome.usage.as_ref().map(counts), Some(each[1]));
        host.log.extend(outcome.calls.into_iter().map(|call| call.finish("ok")));
    }
}

#[tokio::test]
async fn fault_08_a_host_tool_named_harness_skill_works_beside_the_alias() {
    let mut host = Host::new(&["harness_skill", "skill"]).await;
    host.log.push(skills(&["review"]));
    let reply = call("harness_skill").regardless().call("skill", json!({ "name": "review" }));
    assert_eq!(host.turn([reply, say("Done.")]).await, ["harness_skill {}", r#"skill {"name":"review"}"#]);
}

#[tokio::test]
async fn fault_09_get_item_and_get_underscore_item_are_both_reachable_on_a_code_mode_model() {
    let mut host = Host::new(&["get-item", "get_item"]).await;
    host.model = Some(CODE_MODE_MODEL.into());
    assert_eq!(
        host.turn([call("get-item").regardless().call("get_item", json!({})), say("Done.")]).await,
        ["get-item {}", "get_item {}"]
    );
    assert!(
        ["get-item", "get_item"].iter().all(|name| host.sent().tool(&format!("deepseek_harness.{name}")).is_some())
    );
}

#[tokio::test]
async fn fault_10_another_providers_broken_call_is_just_history() {
    let mut host = Host::new(&["read"]).await;
    let read = Mapping::default().identify("read");
    let foreign = serde_json::from_value(json!({ "kind": "other-provider" })).ok();
    host.log.push(Message::new(vec![Block::Call(ToolCall::new("x", &read, "{\"path\":"))], foreign));
    host.log.push(ToolResult::new("x", &read, Output::failure("invalid arguments")));
    host.turn([say("Done.")]).await;
    assert_eq!(host.sent().outputs(), ["Tool call failed: invalid arguments"]);
}

#[tokio::test]
async fn fault_11_a_reused_call_id_keeps_each_call_with_its_own_result() {
    let mut host = Host::new(&["read"]).await;
    let same_id = |reply: Reply, n: u8| reply.call_raw("c1", NAMESPACE, "read", &n.to_string());
    host.turn([same_id(Reply::new(), 1), same_id(Reply::new(), 2), say("Done.")]).await;
    assert_eq!(host.sent().outputs(), ["read 1", "read 2"]);

    // Within one response, Codex would cancel the first.
    host.turn([same_id(same_id(several(), 3), 4), say("Done.")]).await;
    assert_eq!(host.lease(), Lease::Rebuilt(Rebuild::OutOfStep));
    assert_eq!((host.sent().outputs(), host.requests()), ((1..=4).map(|n| format!("read {n}")).collect(), 5));
}

#[tokio::test]
async fn fault_12_a_script_and_its_output_are_still_there_after_a_rebuild() {
    let mut host = with_scripts().await;
    let script =
        "const a = await tools.deepseek_harness__read({n: 1}); text(a + await tools.deepseek_harness__read({n: 2}))";
    assert_eq!(host.turn([Reply::new().script(script), say("Done.")]).await.len(), 2);
    let live = conversation(&host.sent());

    host.provider.release("session");
    host.turn([say("Again.")]).await;
    assert_eq!(conversation(&host.sent())[..live.len()], live);
    assert!(host.sent().outputs()[0].ends_with(r#"read {"n":1}read {"n":2}"#));
}

#[tokio::test]
async fn fault_13_effort_and_catalog_changes_keep_the_process_and_effort_keeps_the_thread() {
    let mut host = Host::new(&["read", "skill"]).await;
    let (pid, effort) = (host.pid().await, |host: &Host| host.sent().body()["reasoning"]["effort"].clone());
    host.round([call("read")]).await;
    let default = effort(&host);

    host.effort = Some("high".into());
    host.round([say("Same turn.")]).await;
    assert_eq!((host.lease(), effort(&host)), (Lease::Continued, default.clone()));
    for (asked, expected) in [(Some("high"), json!("high")), (None, default)] {
        host.effort = asked.map(str::to_owned);
        host.log.push(Entry::user("Next turn."));
        host.round([say("Done.")]).await;
        assert_eq!((host.lease(), effort(&host)), (Lease::Continued, expected));
    }
    host.log.push(skills(&["new"]));
    host.round([say("Done.")]).await;
    assert_eq!(host.pid().await, pid);
}

#[tokio::test]
async fn fault_14_a_500_kb_result_reaches_the_model_whole() {
    let mut host = Host::new(&["read"]).await;
    let big: String = (0..50_000).map(|n| format!("{n:9}\n")).collect();
    let call = host.step([call("read")]).await.calls.pop().unwrap();
    host.log.push(call.finish(&*big));
    for _ in ["continued", "rebuilt"] {
        host.turn([say("Done.")]).await;
        assert!(host.sent().outputs() == [&*big]);
        host.provider.release("session");
    }
}

#[tokio::test]
async fn fault_15_a_message_holds_none_of_codexs_context_and_its_tools_are_off() {
    for model in [None, Some(DIRECT_MODEL)] {
        let mut host = Host::new(&["read"]).await;
        host.model = model.map(str::to_owned);
        let message = host.step([say("Hi.")]).await.message;
        assert!(serde_json::to_string(&message).unwrap().len() < 300, "{}", json!(message));

        let sent = host.sent();
        let inert = ["deepseek_harness.read", "exec", "wait", "apply_patch", "send_message_to_user_async"];
        assert!(sent.tools().iter().all(|(name, _)| inert.contains(&&**name)), "{:?}", sent.tools());
        assert!(sent.bytes() < 12_500, "{}", sent.bytes());
    }
}
