//! Finds features and fields by their names and meanings.

use super::{Capabilities, Capability, Feature, Meaning, Mode, Page};
use crate::fields::Field;

/// A search through the names and meanings of features and fields, in either case.
///
/// Each word must be part of the name, or start a word of the meaning.
///
/// ```
/// use devx_cmds::caps::{Feature, Page, Search};
///
/// let search = Search::new("on-demand paging");
/// assert!(search.features().contains(&Feature::Odp));
/// assert!(search.matches(Page::General, "pg"));
/// ```
#[derive(Clone, Debug)]
pub struct Search {
    words: Vec<String>,
    features: Vec<Feature>,
    /// The fields that decide the feature of which the text is the very name.
    deciding: Vec<Capability>,
}

impl Search {
    /// A search for the words of `text`.
    pub fn new(text: &str) -> Self {
        let words = text.split(|c: char| c.is_whitespace() || c == '-').filter(|word| !word.is_empty());
        let named: Option<Feature> = text.trim().parse().ok();
        let mut search = Self {
            words: words.map(str::to_ascii_lowercase).collect(),
            features: Vec::new(),
            deciding: named.into_iter().flat_map(Feature::fields).collect(),
        };
        let is_found = |feature: &Feature| {
            let text = format!("{feature} {} {}", feature.title(), feature.about());
            Some(*feature) == named || search.finds("", &text)
        };
        search.features = Feature::ALL.iter().copied().filter(is_found).collect();
        search
    }

    /// The features that it finds.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// Whether it finds the field at `path` in `page`.
    pub fn matches(&self, page: Page, path: &str) -> bool {
        let full_name = format!("{page}.{path}");
        // The letters of `general` must not find that whole page.
        let name = if self.words.iter().any(|word| word.contains('.')) { &full_name } else { path };
        self.finds(name, Meaning::of(page, path).map_or("", Meaning::text))
            || self.words == [page.name()]
            || self.deciding.iter().any(|field| (field.page(), field.path()) == (page, path))
    }

    fn finds(&self, name: &str, text: &str) -> bool {
        let (name, text) = (name.to_ascii_lowercase(), text.to_ascii_lowercase());
        let starts_word = |at: usize| !text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        self.words
            .iter()
            .all(|word| name.contains(word) || text.match_indices(word).any(|it| starts_word(it.0)))
    }
}

impl Capabilities {
    /// The fields that a [`Search`] for `text` finds in the pages that are here.
    pub fn search(&self, text: &str, mode: Mode) -> Vec<(Page, Field)> {
        let search = Search::new(text);
        let fields =
            |page| self.fields(page, mode).unwrap_or_default().into_iter().map(move |field| (page, field));
        self.pages(mode).flat_map(fields).filter(|(page, field)| search.matches(*page, &field.path)).collect()
    }
}
