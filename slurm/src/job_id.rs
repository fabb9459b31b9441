//! Job ids as Slurm prints and takes them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub number: u32,
    pub member: Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Member {
    /// A plain job, or all of an array or of a heterogeneous job.
    All,
    Element(u32),
    Component(u32),
}

impl JobId {
    /// `123`, `123_4` or `123+1`.
    pub fn parse(text: &str) -> Option<Self> {
        let (job, member) = match (text.split_once('_'), text.split_once('+')) {
            (Some((job, index)), _) => (job, Member::Element(number(index)?)),
            (_, Some((job, offset))) => (job, Member::Component(number(offset)?)),
            _ => (text, Member::All),
        };
        Some(Self { number: number(job)?, member })
    }

    /// Slurm's own name for a job's output: `slurm-123.out` or `slurm-123_4.out`.
    pub fn of_default_output(file_name: &str) -> Option<Self> {
        Self::parse(file_name.strip_prefix("slurm-")?.strip_suffix(".out")?)
    }

    /// The array or heterogeneous job that it is a member of, or else itself.
    pub fn whole(self) -> Self {
        Self { member: Member::All, ..self }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.member {
            Member::All => write!(f, "{}", self.number),
            Member::Element(index) => write!(f, "{}_{index}", self.number),
            Member::Component(offset) => write!(f, "{}+{offset}", self.number),
        }
    }
}

/// The same jobs in few words: `7_1`, `7_2` and `7_5` become `7_[1-2,5]`.
pub fn as_ranges<'a>(jobs: impl Iterator<Item = &'a str>) -> Vec<String> {
    let element = |job: &'a str| job.split_once('_').and_then(|(array, index)| Some((array, number(index)?)));
    let jobs: Vec<_> =
        jobs.map(|job| element(job).map_or((job, None), |(array, index)| (array, Some(index)))).collect();
    let spell = |same: &[(&str, Option<u32>)]| {
        let indexes: Vec<u32> = same.iter().filter_map(|(_, index)| *index).collect();
        let ranges = indexes.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        match indexes[..] {
            [] => same[0].0.to_owned(),
            [only] => format!("{}_{only}", same[0].0),
            _ => format!("{}_[{}]", same[0].0, ranges.collect::<Vec<_>>().join(",")),
        }
    };
    jobs.chunk_by(|a, b| a.0 == b.0).map(spell).collect()
}

/// Digits only, where `parse` would also take a plus sign.
pub fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
