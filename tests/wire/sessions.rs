//! Random sessions: the model is sent the same conversation whether its thread is continued or rebuilt.

use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::support::*;

/// What the host does before a step, besides logging results.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Nothing,
    Prompts(usize),
    Image,
    Instruction,
    Catalog,
    Edit,
    Restart,
}

/// One item of a model response.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Item {
    Think,
    Say,
    Call,
    SameId,
    OddName,
    Skill,
    NativeSkill,
    Malformed,
    Unknown,
}

fn session() -> impl Strategy<Value = Vec<(Change, Vec<Item>, u8)>> {
    use {Change::*, Item::*};
    let change = prop::sample::select(
        &[Nothing, Nothing, Nothing, Prompts(1), Prompts(3), Image, Instruction, Catalog, Edit, Restart][..],
    );
    let item =
        prop::sample::select(&[Think, Say, Call, Call, SameId, OddName, Skill, NativeSkill, Malformed, Unknown][..]);
    vec((change, vec(item, 1..5), any::<u8>()), 6..12)
}

/// The replies of one step. A response whose only calls are refused is followed by another.
fn replies(items: &[Item], step: usize) -> Vec<Reply> {
    let first_same_id = items.iter().position(|item| *item == Item::SameId);
    let reply = items.iter().enumerate().fold(Reply::new(), |reply, (n, item)| match item {
        Item::Think => reply.think(&format!("thought {step}.{n}")),
        Item::Say => reply.say(&format!("words {step}.{n}")),
        Item::SameId if first_same_id == Some(n) => {
            reply.call_raw("same", NAMESPACE, "read", &format!("{{ \"step\": {step} }}"))
        }
        Item::Call | Item::SameId => reply.call("read", json!({ "n": n })),
        Item::OddName => reply.call("mcp__docs__search", json!({})),
        Item::Skill => reply.call("skill", json!({ "name": "review" })),
        Item::NativeSkill => reply.call("skill", json!({ "name": "imagegen" })),
        Item::Malformed => reply.call_raw(&format!("bad{step}.{n}"), NAMESPACE, "read", "{"),
        Item::Unknown => reply.call("gone", json!({})),
    });
    let any = |kinds: &[Item]| items.iter().any(|item| kinds.contains(item));
    let only_refused = any(&[Item::NativeSkill, Item::Malformed, Item::Unknown])
        && !any(&[Item::Call, Item::SameId, Item::OddName, Item::Skill]);
    [reply].into_iter().chain(only_refused.then(|| say("Giving up."))).collect()
}

fn output(choice: usize) -> Output {
    match choice % 5 {
        0 => Output::failure("it broke"),
        1 => "".into(),
        2 => vec!["a".into(), "b".into()].into(),
        3 => vec!["A picture.".into(), Image::from_base64(PNG).unwrap().into()].into(),
        _ => Output::json(json!({ "choice": choice })),
    }
}

#[tokio::test]
async fn continued_and_rebuilt_threads_send_the_same_conversation_and_growth_never_rebuilds() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(11), ..Config::default() });
    let mut host = Host::new(&["read", "skill", "mcp__docs__search"]).await;
    let reference = TestKit::start().await.unwrap();
    reference.model.respond_with(|_| say("Ignored."));
    let rebuilder = reference.provider();

    for case in 0..scale("SESSIONS", 12) {
        let script = session().new_tree(&mut runner).unwrap().current();
        host.log = Log::from_iter([Entry::system("Be brief."), skills(&["review"]).into(), Entry::user("Go.")]);
        host.model = Some([DIRECT_MODEL, CODE_MODE_MODEL][case % 2].to_owned());
        host.provider.release("session");

        for (step, (change, items, choice)) in script.iter().enumerate() {
            match *change {
                Change::Nothing => {}
                Change::Prompts(count) => {
                    host.log.extend((0..count).map(|n| Entry::user(format!("prompt {step}.{n}"))))
                }
                Change::Image => host.log.push(Entry::User(vec![Image::from_base64(PNG).unwrap().into()])),
                Change::Instruction => host.log.push(Entry::system("A new rule.")),
                Change::Catalog => host.log.push(skills(&["review", &format!("skill-{step}")])),
                Change::Edit => {
                    let edit = |(n, entry): (usize, &Entry)| {
                        if n == 2 { Entry::user(format!("edit {step}")) } else { entry.clone() }
                    };
                    host.log = host.log.iter().enumerate().map(edit).collect();
                }
                Change::Restart => {
                    host.provider.shutdown().await;
                    host.provider = host.kit.provider();
                    let saved: codex_dynamic_tools::gate::Unvalidated<SavedLog> =
                        serde_json::from_value(json!(host.log)).unwrap();
                    host.log = saved.validate(&Mapping::default()).unwrap();
                }
            }
            let from_scratch =
                Request::builder().log(&host.log).tools(&host.tools).model_opt(host.model.clone()).build();
            drop(rebuilder.step(from_scratch).finish().await.unwrap());

            let replies = replies(items, step);
            let (needed, outcome) = (replies.len(), host.step(replies).await);
            let (sent, expected) = (host.kit.model.take_requests(), reference.model.take_requests());
            let context = format!("case {case}, step {step} of {script:?}");
            assert_eq!(conversation(&sent[0]), conversation(&expected[0]), "{context}");
            assert_eq!(sent.len(), needed, "{context}");
            let only_grew = step > 0 && ![Change::Catalog, Change::Edit, Change::Restart].contains(change);
            assert_eq!(outcome.lease == Lease::Continued, only_grew, "{} in {context}", outcome.lease);
            host.log.extend(
                outcome.calls.into_iter().enumerate().map(|(n, call)| call.finish(output(usize::from(*choice) + n))),
            );
        }
    }
}
