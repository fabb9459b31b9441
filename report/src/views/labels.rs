//! Short names for processes. Similar ones are told apart by the arguments in which they differ.

use std::collections::{BTreeMap, BTreeSet};

/// A command this short reads better whole.
const SHORT: usize = 32;

/// The command line, or the kernel's name for a process that was gone before it could be read.
pub fn command_or_name<'a>(command: Option<&'a str>, name: &'a str) -> &'a str {
    command.filter(|command| !command.is_empty()).unwrap_or(name)
}

/// `rank 3 of ./solve`.
pub fn ranked(rank: Option<u32>, command: &str) -> String {
    rank.map_or_else(|| command.to_owned(), |rank| format!("rank {rank} of {command}"))
}

/// One label for each command, in their order.
pub fn labels(commands: &[&str]) -> Vec<String> {
    let split: Vec<Vec<&str>> = commands.iter().map(|command| words(command)).collect();
    let distinct: BTreeSet<&[&str]> = split.iter().map(Vec::as_slice).collect();
    // `python a.py` is more like another `python a.py` than like `python b.py`.
    let mut families: BTreeMap<&[&str], Vec<&[&str]>> = BTreeMap::new();
    for words in distinct {
        for length in 1..=words.len().min(2) {
            families.entry(&words[..length]).or_default().push(words);
        }
    }
    let label = |words: &Vec<&str>| {
        let whole = words.join(" ");
        let mut closest_first =
            (1..=words.len().min(2)).rev().filter_map(|length| families.get(&words[..length]));
        match closest_first.find(|family| family.len() > 1) {
            Some(family) if whole.len() > SHORT => by_difference(words, family),
            _ => whole,
        }
    };
    split.iter().map(label).collect()
}

/// The words of a command, without the directory of its program.
fn words(command: &str) -> Vec<&str> {
    let mut words: Vec<&str> = command.split(' ').filter(|word| !word.is_empty()).collect();
    if let Some(program) = words.first_mut().filter(|program| program.starts_with('/')) {
        *program = file_name(program);
    }
    words
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(path)
}

fn by_difference(words: &[&str], family: &[&[&str]]) -> String {
    let lacks = |other: &&[&str], i: usize| match other.len() == words.len() {
        true => other[i] != words[i],
        false => !other.contains(&words[i]),
    };
    let differs: Vec<bool> = (0..words.len()).map(|i| family.iter().any(|other| lacks(other, i))).collect();
    let mut label = Vec::new();
    for (i, word) in words.iter().enumerate() {
        let is_option = word.starts_with('-');
        let names_a_difference = is_option && !word.contains('=') && differs.get(i + 1) == Some(&true);
        if differs[i] {
            label.push(without_shared_directory(word, family));
        } else if i == 0 || names_a_difference || (i == 1 && !is_option) {
            label.push(file_name(word).to_owned());
        } else if label.last().is_some_and(|last| last != "...") {
            label.push("...".to_owned());
        }
    }
    label.join(" ").trim_end_matches(" ...").to_owned()
}

fn without_shared_directory(word: &str, family: &[&[&str]]) -> String {
    let all_have = |directory: &str| {
        family.iter().all(|other| {
            other.iter().any(|other| other.starts_with(directory) && other.len() > directory.len())
        })
    };
    match word.rmatch_indices('/').map(|(end, _)| end).find(|end| *end > 3 && all_have(&word[..=*end])) {
        Some(end) => format!("...{}", &word[end..]),
        None => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_commands_keep_only_the_argument_in_which_they_differ() {
        let command = |organ| {
            format!("/usr/bin/python /home/ada/norm.py --threads 4 -data /data/atlas/{organ}/x.h5 -v")
        };
        assert_eq!(
            labels(&[&command("liver"), "python plot.py", &command("lung")]),
            [
                "python norm.py ... -data .../liver/x.h5",
                "python plot.py",
                "python norm.py ... -data .../lung/x.h5"
            ]
        );
    }

    #[test]
    fn short_lone_and_identical_commands_stay_whole() {
        let long = "samtools sort --threads 4 -o sorted.bam reads.bam";
        assert_eq!(labels(&["gzip a", "gzip b", long, long, ""]), ["gzip a", "gzip b", long, long, ""]);
    }

    #[test]
    fn an_extra_argument_is_a_difference() {
        let plain = "simulate input.dat --steps 100000 --seed 1";
        assert_eq!(
            labels(&[plain, &format!("{plain} fast")]),
            ["simulate input.dat", "simulate input.dat ... fast"]
        );
    }
}
