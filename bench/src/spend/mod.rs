//! What whole sessions cost in weighted input tokens, beside the existing plugin and the floor.

mod floor;
mod harness;
mod hosts;
mod model;
mod session;

use codex_dynamic_tools::testing::Meter;
use serde_json::{Value, json};

use crate::{measure::heading, planning};
use model::Model;

#[derive(Clone, Copy)]
struct Scenario {
    name: &'static str,
    turns: usize,
    /// Whether the model makes independent reads at once where its request lets it.
    batches: bool,
    mcp_tools: usize,
    turns_between_compactions: usize,
}

const TWELVE_TURNS: Scenario =
    Scenario { name: "12 turns", turns: 12, batches: true, mcp_tools: 0, turns_between_compactions: 9 };

const SCENARIOS: [Scenario; 5] = [
    TWELVE_TURNS,
    Scenario { name: "12 turns, a model that never batches", batches: false, ..TWELVE_TURNS },
    Scenario { name: "12 turns, 100 MCP tools", mcp_tools: 100, ..TWELVE_TURNS },
    Scenario { name: "12 turns, 200 MCP tools", mcp_tools: 200, ..TWELVE_TURNS },
    Scenario { name: "300 turns", turns: 300, turns_between_compactions: 40, ..TWELVE_TURNS },
];

/// The programs and files that `bench/run` provides.
pub struct Setup<'a> {
    pub binary: &'a str,
    /// The file with Harness's first request.
    pub request: &'a str,
    /// The Python that has Harness.
    pub python: &'a str,
}

impl Scenario {
    fn mcp_tools(&self) -> Vec<Value> {
        let tool = |n| {
            let description = format!("Looks up record kind {n} in the tracker, and returns its fields as text.");
            json!({ "name": format!("tool_{n}"), "description": description, "inputSchema": planning::schema(n) })
        };
        (0..self.mcp_tools).map(tool).collect()
    }
}

pub fn run(setup: &Setup<'_>) {
    let first_request: Value = serde_json::from_str(&std::fs::read_to_string(setup.request).unwrap()).unwrap();
    heading(&["Session", "Floor", "Library", "`serve`", "Existing plugin", "Floor in Harness", "In Harness"]);
    for scenario in SCENARIOS {
        let play = |start: &dyn Fn(&Model) -> Box<dyn hosts::Interface>| {
            let model = Model::start(scenario);
            let floor = session::play(scenario, &first_request, &model, &mut *start(&model));
            floor.map(|floor| (model.meter(), floor))
        };
        let (library, floor) = play(&|model| Box::new(hosts::Library::start(model))).unwrap();
        let (serve, _) = play(&|model| Box::new(hosts::Process::serve(model, setup.binary))).unwrap();
        let plugin = play(&|model| Box::new(hosts::Process::existing_plugin(model)));
        let model = Model::start(scenario);
        let harness_floor = harness::play(scenario, &model, setup);

        let cells = [
            amount(&floor),
            beside(&library, &floor),
            beside(&serve, &floor),
            plugin.map_or("Fails".to_owned(), |(plugin, _)| beside(&plugin, &floor)),
            amount(&harness_floor),
            beside(&model.meter(), &harness_floor),
        ];
        println!("| {} | {} |", scenario.name, cells.join(" | "));
    }
}

fn amount(meter: &Meter) -> String {
    format!("{:.0}k in {}", meter.weighted_tokens() as f64 / 1e3, meter.requests())
}

fn beside(meter: &Meter, floor: &Meter) -> String {
    format!("{} ({:.2}x)", amount(meter), meter.weighted_tokens() as f64 / floor.weighted_tokens() as f64)
}
