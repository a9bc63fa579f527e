use crate::Error;

/// Chooses an input, an output or a signature: a `usize` by its position, a `&str` by its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Key<'a> {
    /// The position in the model's order.
    Position(usize),
    /// The name.
    Name(&'a str),
}

impl From<usize> for Key<'_> {
    fn from(position: usize) -> Self {
        Self::Position(position)
    }
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl<'a> From<&'a String> for Key<'a> {
    fn from(name: &'a String) -> Self {
        Self::Name(name)
    }
}

impl Key<'_> {
    /// The position that the key chooses among `names`, such as those of a model that is not compiled yet. `what` says
    /// in an [`Error::NotFound`] what they are the names of.
    ///
    /// ```
    /// # use ulna_runtime::Key;
    /// assert_eq!(Key::from("mask").find("input", ["tokens", "mask"].into_iter()), Ok(1));
    /// ```
    pub fn find<'n>(self, what: &'static str, names: impl Iterator<Item = &'n str> + Clone) -> Result<usize, Error> {
        let found = match self {
            // Counting up to each of many positions would take quadratic time.
            Self::Position(position) if position < names.size_hint().0 => Some(position),
            Self::Position(position) => names.clone().nth(position).map(|_| position),
            Self::Name(name) => names.clone().position(|known| known == name),
        };
        found.ok_or_else(|| self.not_found(what, names))
    }

    pub(crate) fn not_found<'n>(self, what: &'static str, names: impl Iterator<Item = &'n str>) -> Error {
        let asked = match self {
            Self::Position(position) => position.to_string(),
            Self::Name(name) => format!("{name:?}"),
        };
        Error::NotFound { what, asked, known: names.map(String::from).collect() }
    }
}
