//! A figure, and how much was seen of what it measures. What was not seen is not zero.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Seen<T> {
    All(T),
    /// Something was missed, so the true figure may be higher.
    AtLeast(T),
    #[default]
    Nothing,
}

impl<T> Seen<T> {
    pub fn new(value: Option<T>, is_all: bool) -> Self {
        match value {
            Some(value) if is_all => Self::All(value),
            Some(value) => Self::AtLeast(value),
            None => Self::Nothing,
        }
    }

    /// For a caller to whom a floor will do.
    pub fn at_least(self) -> Option<T> {
        match self {
            Self::All(value) | Self::AtLeast(value) => Some(value),
            Self::Nothing => None,
        }
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All(_))
    }
}
