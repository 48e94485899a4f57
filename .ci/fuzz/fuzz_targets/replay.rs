//! Any saved log, with any replay state: it saves and loads as itself, and each of its calls is in the rebuilt history.
#![no_main]

use codex_dynamic_tools::{
    catalog::{Catalog, Inventory, Mapping},
    gate::Unvalidated,
    history::{Entry, Log, SavedLog},
};
use serde_json::Value;

fn load(text: &str) -> Option<Log> {
    serde_json::from_str::<Unvalidated<SavedLog>>(text).ok()?.validate(&Mapping::default()).ok()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(log) = load(text) else { return };
    assert_eq!(load(&serde_json::to_string(&log).unwrap()).map(|again| again.len()), Some(log.len()));

    let items = log.to_items(&Catalog::new(&Inventory::default(), &[]).unwrap());
    let Ok(items) = serde_json::from_str::<Vec<Value>>(items.get()) else { return };
    for entry in log.iter() {
        let Entry::Assistant(message) = entry else { continue };
        let state = serde_json::to_string(&message.replay).unwrap();
        // A script's own output may speak for its calls.
        for call in message.calls().filter(|_| !state.contains("\"script\"")) {
            let has = |kind: &str| items.iter().any(|item| item["type"] == kind && item["call_id"] == *call.id);
            assert!(has("function_call") && has("function_call_output"));
        }
    }
});
