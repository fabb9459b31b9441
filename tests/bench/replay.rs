//! Replays generated histories under `memprofile suggest` and three common habits. docs/requests.md has the method.

use memprofile_core::records::Site;
use memprofile_core::units::Bytes;
use memprofile_report::advice::{self, Outcome, Shortage};
use memprofile_report::comment::Token;
use memprofile_report::slurm::accounting::Accounted;
use memprofile_report::summary::JobReport;
use memprofile_report::{history, store};
use std::hash::{DefaultHasher, Hash, Hasher};

const HISTORIES: u32 = 200;
const RUNS: u32 = 100;

/// MiB. Every policy begins with twice the typical peak.
const TYPICAL: f64 = 4096.0;
const FIRST_GUESS: f64 = 2.0 * TYPICAL;

const SHAPES: [&str; 5] = ["steady", "spread", "drifting up", "drifting down", "with outliers"];
const POLICIES: [&str; 4] = ["suggest", "a fixed request", "the maximum plus 20%", "doubling after a kill"];

fn need(shape: &str, history: u32, run: u32) -> f64 {
    let uniform = |what: &str| {
        let mut hasher = DefaultHasher::new();
        (shape, history, run, what).hash(&mut hasher);
        (hasher.finish() >> 11) as f64 / (1u64 << 53) as f64
    };
    let normal =
        (-2.0 * (1.0 - uniform("radius")).ln()).sqrt() * (std::f64::consts::TAU * uniform("angle")).cos();
    let (noise, progress) = ((0.03 * normal).exp(), f64::from(run) / f64::from(RUNS));
    TYPICAL
        * match shape {
            "spread" => (0.25 * normal).exp(),
            "drifting up" => noise * 3f64.powf(progress),
            "drifting down" => noise / 3f64.powf(progress),
            "with outliers" if uniform("outlier") < 0.03 => 1.5 + 1.5 * uniform("size"),
            _ => noise,
        }
}

/// As accounting would remember it.
fn remembered(number: usize, request: f64, need: f64) -> JobReport {
    let (is_killed, limit) = (need > request, Some(Bytes::mib(request as u64)));
    let peak = Some(Bytes::mib(need.min(request) as u64));
    let outcome = Outcome {
        peak,
        limit,
        shortages: Vec::from_iter(is_killed.then(Shortage::default)),
        ..Outcome::default()
    };
    let suggestion = advice::suggest(&outcome).map(|suggestion| suggestion.per_node);
    let token = Token { peak, limit, oom_kills: Some(is_killed.into()), suggestion, ..Token::default() };
    let job = Accounted {
        id: number.to_string(),
        state: if is_killed { "OUT_OF_MEMORY" } else { "COMPLETED" }.into(),
        exit_code: Some(0),
        started: number as f64,
        nodes: 1,
        allocated: limit,
        comment: token.to_string(),
        ..Accounted::default()
    };
    store::from_comment(&job).expect("the comment is our own")
}

/// Wasted GiB-hours and kills. A run takes an hour, and one that is killed wastes all it had and is submitted again.
fn replay(policy: &str, shape: &str, history: u32) -> (f64, u32) {
    let (mut jobs, mut wasted, mut kills) = (Vec::new(), 0.0, 0);
    let (mut request, mut highest) = (FIRST_GUESS, 0.0f64);
    for need in (0..RUNS).map(|run| need(shape, history, run)) {
        loop {
            let is_killed = need > request;
            wasted += if is_killed { request } else { request - need } / 1024.0;
            kills += u32::from(is_killed);
            highest = highest.max(need.min(request));
            request = match policy {
                "suggest" => {
                    jobs.push(remembered(jobs.len() + 1, request, need));
                    history::suggest(&jobs, Site::default()).expect("there is a run").per_node.whole_mib()
                        as f64
                }
                _ if is_killed => request * 2.0,
                "a fixed request" => FIRST_GUESS,
                "the maximum plus 20%" => highest * 1.2,
                _ => request,
            };
            if !is_killed {
                break;
            }
        }
    }
    (wasted, kills)
}

fn main() {
    println!("| Wasted GiB-hours, and kills, in {RUNS} runs | {} |", POLICIES.join(" | "));
    println!("| --- |{}", " ---: |".repeat(POLICIES.len()));
    let mut totals = [(0.0, 0.0); POLICIES.len()];
    let print = |name: &str, row: [(f64, f64); POLICIES.len()]| {
        println!(
            "| {name} | {} |",
            row.map(|(wasted, kills)| format!("{wasted:.0}, {kills:.2}")).join(" | ")
        );
    };
    for shape in SHAPES {
        let row = POLICIES.map(|policy| {
            let all = (0..HISTORIES).map(|history| replay(policy, shape, history));
            let (wasted, kills) = all.fold((0.0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            (wasted / f64::from(HISTORIES), f64::from(kills) / f64::from(HISTORIES))
        });
        totals = std::array::from_fn(|i| (totals[i].0 + row[i].0, totals[i].1 + row[i].1));
        print(shape, row);
    }
    print("all five", totals);
}
