//! Whole jobs, arrays and their dependants, with the real lifecycle and the real report, under every fault of an effect.
//!
//! `SEEDS=7` plays that seed alone and prints what happened. `SEEDS=0..1000000` is a longer search.

mod cases;
mod checks;
mod disk;
mod job;
mod recorder;
mod scenario;
mod stepd;
mod world;

use scenario::Scenario;
use std::collections::BTreeMap;
use world::World;

const SEEDS: u64 = 20_000;

/// Panics with the whole story if an invariant is broken.
fn play(scenario: Scenario) -> World {
    let world = World::play(scenario, true);
    println!("{:?}\n{}", world.scenario, world.trace.as_ref().unwrap().join("\n"));
    world.check().unwrap();
    world
}

#[test]
fn twenty_thousand_jobs_keep_the_invariants_under_every_fault() {
    let seeds = match std::env::var("SEEDS").as_deref().map(|text| (text, text.split_once(".."))) {
        Ok((_, Some((from, to)))) => from.parse().unwrap()..to.parse().unwrap(),
        Ok((seed, None)) => return drop(play(Scenario::of_seed(seed.parse().unwrap()))),
        Err(_) => 0..SEEDS,
    };
    let search = |parity: u64| {
        let seeds = seeds.clone().filter(|seed| seed % 2 == parity);
        Vec::from_iter(
            seeds.filter_map(|seed| Some((World::play(Scenario::of_seed(seed), false).check().err()?, seed))),
        )
    };
    let found = std::thread::scope(|scope| {
        let odd = scope.spawn(|| search(1));
        [search(0), odd.join().unwrap()].concat()
    });

    let mut kinds: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for (why, seed) in found {
        kinds.entry(why.replace(char::is_numeric, "")).or_default().push(seed);
    }
    let lines =
        kinds.iter().map(|(why, seeds)| format!("{} seeds, such as {}: {why}\n", seeds.len(), seeds[0]));
    assert!(kinds.is_empty(), "\n{}", String::from_iter(lines));
}
