use crate::support::*;

/// Calls `read` twice under the same ids in every session, and then repeats what it was told.
fn echo_model(request: &ModelRequest) -> Reply {
    let name = request.messages("user").remove(0);
    let read =
        |reply: Reply, id| reply.call_raw(id, NAMESPACE, "read", &json!({ "session": name, "call": id }).to_string());
    let last = request.items().last().unwrap();
    if last["type"] == "message" { read(read(Reply::new(), "c1"), "c2") } else { say(&request.outputs().concat()) }
}

async fn session(provider: Provider, name: String) {
    let read = BoundTool::from_spec(spec("read"), |arguments| async move {
        format!("{}{}", arguments["session"], arguments["call"])
    });
    let answer = Conversation::new(&provider, Toolbox::new().with(read)).send(&*name).await.unwrap();
    assert_eq!(answer, format!(r#""{name}""c1""{name}""c2""#));
}

async fn sessions(provider: &Provider, count: usize) {
    tokio::task::JoinSet::from_iter((0..count).map(|n| session(provider.clone(), format!("s{n}")))).join_all().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_result_crosses_over_between_256_sessions_with_the_same_call_ids() {
    let kit = TestKit::start().await.unwrap();
    kit.model.respond_with(echo_model);
    sessions(&kit.provider(), 256).await;
    assert_eq!(kit.model.requests().len(), 512);
}

/// Run alone, as `docs/limits.md` shows, this also prints the memory of both processes.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_soak_with_leases_coming_and_going_ends_flat() {
    fn measure(pid: u32) -> (usize, usize) {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
        (kib.parse().unwrap(), std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
    }
    let kit = TestKit::start().await.unwrap();
    kit.model.respond_with(echo_model);
    let (provider, steps) = (kit.provider(), scale("SOAK_STEPS", 320));

    let mut samples = Vec::new();
    for quarter in 1..=4 {
        for _ in 0..steps.div_ceil(4 * 16) {
            sessions(&provider, 8).await;
            assert_eq!(kit.model.take_requests().len(), 16);
        }
        let status = provider.status().await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let (ours, codex) = (measure(std::process::id()), measure(status.pid.unwrap()));
        println!("{} steps: (KiB, files) ours {ours:?}, Codex {} {codex:?}", steps * quarter / 4, status.version);
        samples.push((codex, status.version == "0.147.0"));
    }
    // A thread that is kept costs Codex 600 KiB, and the oldest Codex keeps them until its process is replaced.
    let [_, ((early_kib, early_files), _), _, ((kib, files), keeps_threads)] = samples[..] else { unreachable!() };
    assert!(kib < early_kib + if keeps_threads { 600 * 600 } else { 24 * 1024 }, "{samples:?}");
    assert!(keeps_threads || files <= early_files + 16, "{samples:?}");
}
