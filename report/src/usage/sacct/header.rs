//! An export's first line, which says what separates the fields and where each of them is.

use encoding_rs::UTF_8;
use memchr::memmem::Finder;

/// No job's name holds a random delimiter this long.
const SHORTEST_SAFE_DELIMITER: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    RawId,
    Id,
    Cluster,
    User,
    State,
    RawElapsed,
    Elapsed,
    Nodes,
    Resources,
    Account,
    Partition,
    Name,
    Comment,
}

/// A name comes before those that it begins with.
const NAMES: [(&str, Column); 14] = [
    ("JobIDRaw", Column::RawId),
    ("JobID", Column::Id),
    ("Cluster", Column::Cluster),
    ("User", Column::User),
    ("State", Column::State),
    ("ElapsedRaw", Column::RawElapsed),
    ("Elapsed", Column::Elapsed),
    ("NNodes", Column::Nodes),
    ("AllocNodes", Column::Nodes),
    ("AllocTRES", Column::Resources),
    ("Account", Column::Account),
    ("Partition", Column::Partition),
    ("JobName", Column::Name),
    ("Comment", Column::Comment),
];

/// Either of each pair will do.
const NEEDED: [(&str, [Column; 2]); 7] = [
    ("JobID", [Column::RawId, Column::Id]),
    ("User", [Column::User; 2]),
    ("State", [Column::State; 2]),
    ("Elapsed", [Column::RawElapsed, Column::Elapsed]),
    ("AllocTRES", [Column::Resources; 2]),
    ("JobName", [Column::Name; 2]),
    ("Comment", [Column::Comment; 2]),
];

pub struct Header {
    pub delimiter: Finder<'static>,
    /// Whether a spreadsheet or the like may have written it. sacct itself quotes nothing.
    pub may_quote: bool,
    /// Whether there are spaces beside the delimiter.
    pub is_padded: bool,
    /// For each field, whether a user can put any text in it.
    pub is_free_text: Vec<bool>,
    places: [Option<usize>; Column::Comment as usize + 1],
}

impl Header {
    /// `None` for a line that is no header at all. It may still be [`missing`](Self::missing) fields.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let is_id_at = |at| ["JobID", "Job ID", "Job_ID"].iter().any(|id| begins_with(&line[at..], id));
        if !memchr::memchr2_iter(b'J', b'j', line).any(is_id_at) {
            return None;
        }
        // Where exports were joined into one file, each has a mark of its own.
        let (text, _) = UTF_8.decode_with_bom_removal(line);
        let line = text.lines().next()?;
        let mut delimiters = gaps_between_names(line);
        delimiters.extend(["|", ",", ";", "\t", " "]);
        let headers = delimiters.into_iter().map(|delimiter| Self::split(line, delimiter));
        headers
            .min_by_key(|header| header.missing().len())
            .filter(|header| header.missing().len() + 2 <= NEEDED.len())
    }

    fn split(line: &str, delimiter: &str) -> Self {
        let mut header = Self {
            delimiter: Finder::new(delimiter).into_owned(),
            may_quote: [",", ";", "\t"].contains(&delimiter) || delimiter.len() == 1 && line.contains('"'),
            is_padded: line.split(delimiter).any(|cell| cell != cell.trim()),
            is_free_text: Vec::new(),
            places: Default::default(),
        };
        for (place, cell) in line.split(delimiter).enumerate() {
            let cell = cell.trim().replace(['"', ' ', '_'], "");
            let column =
                NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&cell)).map(|(_, column)| *column);
            if let Some(column) = column {
                header.places[column as usize].get_or_insert(place);
            }
            // `sacct --parsable` ends each line with a delimiter, and so with a field that has no name.
            let is_free =
                column.map_or(!cell.is_empty(), |column| matches!(column, Column::Name | Column::Comment));
            header.is_free_text.push(is_free);
        }
        header
    }

    pub fn missing(&self) -> Vec<&'static str> {
        let absent = NEEDED.iter().filter(|(_, either)| !either.iter().any(|column| self.has(*column)));
        absent.map(|(name, _)| *name).collect()
    }

    pub fn width(&self) -> usize {
        self.is_free_text.len()
    }

    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize]
    }

    pub fn has(&self, column: Column) -> bool {
        self.place(column).is_some()
    }

    pub fn id_column(&self) -> Column {
        if self.has(Column::RawId) { Column::RawId } else { Column::Id }
    }

    pub fn is_safe(&self) -> bool {
        self.delimiter.needle().len() >= SHORTEST_SAFE_DELIMITER
    }

    /// sacct's table for people, in which long values are cut.
    pub fn has_fixed_widths(&self) -> bool {
        self.delimiter.needle() == b" "
    }
}

/// What stands between the known names, the shortest first. `--delimiter` takes any text.
fn gaps_between_names(line: &str) -> Vec<&str> {
    let (mut gaps, mut last_end) = (Vec::new(), None);
    for (at, _) in line.char_indices() {
        let name = NAMES.iter().find(|(name, _)| begins_with(&line.as_bytes()[at..], name));
        if let Some((name, _)) = name.filter(|_| last_end <= Some(at)) {
            gaps.extend(last_end.map(|end| line[end..at].trim_matches([' ', '"'])));
            last_end = Some(at + name.len());
        }
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps.sort_by_key(|gap| gap.len());
    gaps.dedup();
    gaps.truncate(NAMES.len());
    gaps
}

fn begins_with(text: &[u8], name: &str) -> bool {
    text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
}
