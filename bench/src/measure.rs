//! Timing. Whatever is compared is run in turns, so that a ratio holds even if the machine's speed drifts.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The median time of one call of each contender, in milliseconds, over `rounds` batches of `batch` calls.
pub fn race<const N: usize>(rounds: usize, batch: u32, mut contenders: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            let start = Instant::now();
            (0..batch).for_each(|_| contender());
            samples.push(millis(start.elapsed()) / f64::from(batch));
        }
    }
    samples.map(median)
}

/// The CPU time of this thread so far, in milliseconds.
pub fn thread_cpu() -> f64 {
    millis(clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap())
}

/// The CPU time of another process's threads so far, in milliseconds.
pub fn process_cpu(pid: u32) -> f64 {
    let of_thread = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(of_thread).sum::<f64>() / 1e6
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
