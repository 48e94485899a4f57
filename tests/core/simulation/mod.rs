//! A host, a [`Machine`] and a Codex, whose every next move is read from a string of bytes. The fuzz target uses it too.

mod peer;

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use codex_dynamic_tools::{
    catalog::{Abilities, Catalog, Exposure, Inventory, Policy, Selection, Skill, SkillCatalog, ToolMode, ToolSpec},
    history::{Block, Entry, Log, Message},
    turn::{Effect, Event, Finished, Machine, Options, Stop},
};
use peer::{HALF, Peer, has_dangling_reasoning};
use serde_json::{Value, json};

/// Once the bytes have run out, every choice is the first one.
pub struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.0.next().map_or(0, |byte| usize::from(*byte) % count)
    }
}

/// How much of each kind a run has checked.
#[derive(Debug, Default)]
pub struct Checked {
    pub callbacks: usize,
    pub handoffs: usize,
    pub histories: usize,
    pub threads: usize,
}

struct Thread {
    machine: Machine,
    peer: Peer,
}

enum Host {
    /// With the text that the step has streamed.
    Stepping(String),
    RunningCalls(Finished),
    Answered,
    Failed(String),
}

struct Simulation {
    catalog: Catalog,
    log: Log,
    host: Host,
    /// The last one is the session's. The others are released.
    threads: Vec<Thread>,
    now: Instant,
    handed_off: HashSet<String>,
    reported: HashSet<String>,
    /// A thread, the number of one of its turns, and the history that a rebuild would have started that turn with.
    expected: Vec<(usize, usize, Vec<Value>)>,
}

/// Plays one session, and panics if the machine breaks a promise.
pub fn run(bytes: &[u8]) -> Checked {
    let mut choices = Choices(bytes.iter());
    let mut simulation = Simulation::new();
    while choices.0.len() > 0 {
        simulation.make_move(&mut choices);
        simulation.take_effects();
    }
    simulation.wind_down()
}

fn result_of(call_id: &str) -> String {
    format!("result of {call_id}.")
}

fn without_ids(items: &[Value]) -> Vec<Value> {
    let mut items = items.to_vec();
    items.iter_mut().for_each(|item| drop(item.as_object_mut().unwrap().remove("id")));
    items
}

impl Thread {
    fn deliver(&mut self, now: Instant) {
        if let Some(line) = self.peer.outbox.pop_front() {
            self.machine.handle_line(&line, now).unwrap();
        }
    }

    fn send(&mut self) {
        while let Some(transmit) = self.machine.poll_transmit() {
            self.peer.inbox.push_back(serde_json::from_str(&transmit.line).unwrap());
        }
    }

    /// Moves lines until none is on its way.
    fn drain(&mut self, now: Instant) {
        self.send();
        while !self.peer.inbox.is_empty() || !self.peer.outbox.is_empty() {
            self.peer.read();
            self.deliver(now);
            self.send();
        }
    }
}

impl Simulation {
    fn new() -> Self {
        let spec = |name| ToolSpec::new(name, "", json!({ "type": "object" }));
        let for_scripts = spec("other").with_policy(Policy::builder().exposure(Exposure::SCRIPTS).build());
        let tools = Inventory::new([spec("read"), spec("skill"), for_scripts]);
        let log = Log::from_iter([SkillCatalog::new([Skill::new("listed", "")]).into(), Entry::user("Go.")]);
        let abilities = Abilities::new(ToolMode::CodeMode, false);
        let mut simulation = Self {
            catalog: Catalog::plan(&tools, log.skills(), &Selection::default(), abilities).unwrap(),
            log,
            host: Host::Stepping(String::new()),
            threads: Vec::new(),
            now: Instant::now(),
            handed_off: HashSet::new(),
            reported: HashSet::new(),
            expected: Vec::new(),
        };
        let (log, now) = (simulation.log.clone(), simulation.now);
        simulation.new_thread().step(&log, now).unwrap();
        simulation
    }

    fn current(&mut self) -> &mut Thread {
        self.threads.last_mut().unwrap()
    }

    fn new_thread(&mut self) -> &mut Machine {
        if let Some(old) = self.threads.last_mut() {
            old.machine.release();
            old.drain(self.now);
        }
        let id = format!("t{}", self.threads.len());
        let machine = Machine::new(&id, &self.catalog, Options::default());
        self.threads.push(Thread { machine, peer: Peer::new(id) });
        &mut self.current().machine
    }

    fn make_move(&mut self, choices: &mut Choices<'_>) {
        let now = self.now;
        let thread = self.current();
        thread.send();
        match choices.below(64) {
            0..12 => thread.deliver(now),
            12..20 => thread.peer.read(),
            20..28 => thread.drain(now),
            28..46 => thread.peer.advance(choices),
            46..52 => thread.peer.call_back(choices),
            52..58 => self.act(choices),
            58..61 => {
                self.now = thread.machine.poll_timeout().unwrap_or(now).max(now) + Duration::from_millis(1);
                let now = self.now;
                self.current().machine.handle_timeout(now);
            }
            61 => thread.peer.give_up(),
            62 => thread.peer.drop_stream(choices),
            _ if choices.below(3) == 0 => thread.machine.interrupt(),
            _ => {}
        }
    }

    /// The host logs what it has, and takes its next step.
    fn act(&mut self, choices: &mut Choices<'_>) {
        let follows_answer = matches!(self.host, Host::Answered);
        match std::mem::replace(&mut self.host, Host::Stepping(String::new())) {
            stepping @ Host::Stepping(_) => return self.host = stepping,
            Host::RunningCalls(finished) => {
                for call in finished.calls {
                    let result = result_of(call.id());
                    self.log.push(call.finish(result));
                }
            }
            Host::Failed(text) if !text.is_empty() && !text.contains(HALF) && choices.below(2) == 0 => {
                self.log.push(Message::new(vec![Block::Text(text)], None));
            }
            Host::Answered | Host::Failed(_) => {}
        }
        if follows_answer || choices.below(4) == 3 {
            self.log.push(Entry::user("More."));
        }

        let (log, now) = (self.log.clone(), self.now);
        let turns = self.current().peer.histories_at_start.len();
        if self.current().machine.step(&log, now).is_err() {
            self.new_thread().step(&log, now).unwrap();
        } else if follows_answer
            && !log.iter().any(|entry| matches!(entry, Entry::Assistant(Message { replay: None, .. })))
        {
            // A message without replay state lacks its reasoning, which the thread may have.
            self.expected.push((self.threads.len() - 1, turns, self.rebuilt()));
        }
    }

    fn rebuilt(&self) -> Vec<Value> {
        serde_json::from_str(self.log.to_items(&self.catalog).get()).unwrap()
    }

    fn take_effects(&mut self) {
        while let Some(effect) = self.current().machine.poll() {
            let Host::Stepping(streamed) = &mut self.host else { panic!("{effect:?} came between steps") };
            match effect {
                Effect::Event(Event::Text(text)) => *streamed += &text,
                Effect::Event(Event::Action(action)) => drop(self.reported.insert(action.id)),
                Effect::Event(_) => {}
                Effect::Failed(_) => self.host = Host::Failed(std::mem::take(streamed)),
                Effect::Move(carry) => {
                    let (log, now) = (self.log.clone(), self.now);
                    self.new_thread().take_over(carry, &log, now).unwrap();
                }
                Effect::Finished(finished) => {
                    assert!(!streamed.contains(HALF), "a step succeeded with text of an abandoned attempt");
                    assert_eq!(
                        finished.message.text().replace("\n", ""),
                        *streamed,
                        "the message is not what was streamed"
                    );
                    for call in &finished.calls {
                        assert!(self.handed_off.insert(call.id().to_owned()), "{} was handed off twice", call.id());
                    }
                    self.log.push(finished.message.clone());
                    self.host =
                        if finished.stop == Stop::Calls { Host::RunningCalls(finished) } else { Host::Answered };
                }
            }
        }
    }

    fn wind_down(mut self) -> Checked {
        let now = self.now;
        self.current().machine.release();
        self.current().drain(now);

        let mut checked =
            Checked { handoffs: self.handed_off.len(), threads: self.threads.len(), ..Checked::default() };
        assert_eq!(self.handed_off.intersection(&self.reported).next(), None, "a call has two owners");
        for Thread { machine, peer } in &self.threads {
            assert!(machine.is_closed(), "a released thread is still open: {machine:?}");
            for (call_id, replies) in peer.callbacks.values() {
                let [reply] = &replies[..] else { panic!("{call_id} got {} replies", replies.len()) };
                if reply["result"]["success"] == true {
                    assert_eq!(reply["result"]["contentItems"][0]["text"], result_of(call_id));
                }
                checked.callbacks += 1;
            }
        }
        for (thread, turn, rebuilt) in &self.expected {
            let live = &self.threads[*thread].peer.histories_at_start;
            // The step may have been interrupted before its turn began, and another may have followed.
            if let Some(live) = live.get(*turn).and_then(|live| live.get(..rebuilt.len())) {
                assert_eq!(json!(without_ids(live)).to_string(), json!(without_ids(rebuilt)).to_string());
                checked.histories += 1;
            }
        }

        let rebuilt = self.rebuilt();
        assert!(!has_dangling_reasoning(&rebuilt), "the service would refuse the rebuilt history");
        let text = json!(rebuilt).to_string();
        for entry in self.log.iter() {
            if let Entry::Result(result) = entry {
                assert!(text.contains(&result_of(&result.id)), "a rebuild hides the result of {}", result.id);
            }
        }
        checked
    }
}
