//! What differs between the commands of several jobs, which is usually their input.

use std::collections::{HashMap, HashSet};

/// For each command: the words that not all have, each with the option before it.
pub struct Inputs<'a> {
    /// By place where all commands have as many words, so that `-k 3 -n 3` is told from `-k 3 -n 4`.
    counts: HashMap<(Option<usize>, &'a str), usize>,
    are_aligned: bool,
    commands: usize,
}

impl<'a> Inputs<'a> {
    pub fn among(commands: impl Iterator<Item = &'a str>) -> Self {
        let split: Vec<Vec<&str>> = commands.map(|command| command.split(' ').collect()).collect();
        let are_aligned = split.windows(2).all(|pair| pair[0].len() == pair[1].len());
        let mut counts = HashMap::new();
        for words in &split {
            let keys = words.iter().enumerate().map(|(place, word)| (are_aligned.then_some(place), *word));
            for key in keys.collect::<HashSet<_>>() {
                *counts.entry(key).or_default() += 1;
            }
        }
        Self { counts, are_aligned, commands: split.len() }
    }

    pub fn of(&self, command: &str) -> String {
        let words: Vec<&str> = command.split(' ').collect();
        let differs = |place: usize| {
            let count = |word: &&str| self.counts.get(&(self.are_aligned.then_some(place), *word)).copied();
            words.get(place).is_some_and(|word| count(word) < Some(self.commands))
        };
        let names_one =
            |place: usize| words[place].starts_with('-') && !words[place].contains('=') && differs(place + 1);
        let shown = (0..words.len()).filter(|place| differs(*place) || names_one(*place));
        shown.map(|place| words[place]).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(commands: &[&str]) -> Vec<String> {
        let inputs = Inputs::among(commands.iter().copied());
        commands.iter().map(|command| inputs.of(command)).collect()
    }

    #[test]
    fn only_what_differs_is_left_with_its_option() {
        assert_eq!(inputs(&["fit -k 3 -n 3 a.h5", "fit -k 3 -n 4 b.h5"]), ["-n 3 a.h5", "-n 4 b.h5"]);
        assert_eq!(inputs(&["fit a", "fit --fast a", "fit a"]), ["", "--fast", ""]);
        assert_eq!(inputs(&["fit a", "fit a"]), ["", ""]);
    }
}
