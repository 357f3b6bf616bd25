//! Retracing the search for each header, to record it and every place where a new file would be found first.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use super::folders::{ABSOLUTE, Base, Folders, Place, ROOT, Role, Word, with_role};
use super::inputs::Kind;
use super::plan::read_file;
use super::scan::{Lookup, scan};
use crate::sys::file::Metadata;

type Identity = (u64, u64);

/// Where a compiler looks for headers.
#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    /// For `"name"`, after the folder of the file that asks.
    pub quoted: Vec<Place>,
    /// Then, and for `<name>`.
    pub angled: Vec<Place>,
    /// Whether the compiler has said that it looks nowhere else.
    pub complete: bool,
    /// Folders that may be searched at any point.
    pub unordered: Vec<Place>,
    /// Headers that may be read before the source, beyond those of the request's words.
    pub preludes: Vec<Place>,
    pub unknown: Unknown,
}

/// Which headers may come from a folder that is not in the lists. Only a dependency file can tell of those.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Unknown {
    /// What the lists lack is built into the compiler.
    #[default]
    None,
    /// Those that the lists lack.
    Unlisted,
    /// All that do not lie beside the file that asks.
    Searched,
}

impl Search {
    /// What the usual options mean.
    pub fn of_words(words: &[Word]) -> Self {
        let angled = with_role(words, Role::Headers).chain(with_role(words, Role::System));
        Self {
            quoted: with_role(words, Role::Quoted).cloned().collect(),
            angled: angled.cloned().collect(),
            ..Self::default()
        }
    }
}

struct Trace<'a, 'b> {
    evidence: &'a mut Evidence<'b>,
    folders: &'b Folders,
    search: &'a Search,
    /// The files that the compiler says it read. Without them, every header that could be read counts.
    read: Option<HashMap<Identity, PathBuf>>,
    /// Those files again, by size.
    sizes: HashMap<u64, Vec<PathBuf>>,
    source: Place,
    reached: HashSet<Identity>,
    /// With the folder, since a file's own includes depend on the way to it.
    visited: HashSet<(Base, Identity, Option<Identity>)>,
    done: HashSet<(Option<Place>, Lookup)>,
    waiting: Vec<Place>,
    /// The folders of files in which a macro names a header.
    computed: Vec<Place>,
}

/// Adds to the evidence the source, the headers that it leads to, and the places where none was found.
pub(super) fn trace(evidence: &mut Evidence<'_>, source: Place, search: &Search, read: Option<&[PathBuf]>) {
    let plan = evidence.world.plan;
    let mut sizes = HashMap::<_, Vec<_>>::new();
    let identify = |path: &PathBuf| match Metadata::of_target(&plan.folders.root().join(path)) {
        Ok(metadata) => {
            sizes.entry(metadata.size).or_default().push(plan.folders.root().join(path));
            Some((metadata.identity, path.clone()))
        }
        Err(cause) => {
            evidence.give_up(format!("the compiler read {}: {cause}", path.display()));
            None
        }
    };
    let read = read.map(|paths| paths.iter().filter_map(identify).collect());
    let (reached, visited, done, computed) = Default::default();
    let waiting = vec![source.clone()];
    let mut trace = Trace {
        evidence,
        folders: &plan.folders,
        search,
        read,
        sizes,
        source,
        reached,
        visited,
        done,
        waiting,
        computed,
    };
    for word in &plan.words {
        match word {
            Word::Path { role: Role::Prelude, place, .. } => trace.prelude(place.parent(), &place.rest),
            Word::Searched { name, .. } => trace.prelude(Place::new(ROOT, ""), name),
            _ => {}
        }
    }
    search.preludes.iter().for_each(|place| trace.prelude(Place::new(ROOT, ""), &place.rest));
    while !trace.waiting.is_empty() {
        while let Some(place) = trace.waiting.pop() {
            trace.visit(&place);
        }
        trace.guess_names();
        if trace.waiting.is_empty() {
            trace.take_strays();
        }
    }
}

fn plain(name: &Path, quoted: bool) -> Lookup {
    Lookup { name: name.to_owned(), quoted, probe: false, next: false }
}

impl Trace<'_, '_> {
    fn metadata(&self, place: &Place) -> Option<Metadata> {
        self.evidence.metadata(&self.folders.path(place))
    }

    fn visit(&mut self, place: &Place) {
        self.evidence.note(Kind::File, place);
        let (path, folder) = (self.folders.path(place), place.parent());
        let Some(Metadata { identity, .. }) = self.metadata(place) else { return };
        self.reached.insert(identity);
        if !self.visited.insert((place.base, identity, self.metadata(&folder).map(|metadata| metadata.identity))) {
            return;
        }
        let Ok(found) = read_file(&path).map(|text| scan(&text)) else {
            return self.evidence.give_up(format!("{} cannot be read", path.display()));
        };
        let blind = (found.computed && self.read.is_none()).then_some("includes a header that a macro names");
        if let Some(why) = found.unknowable.or(blind) {
            self.evidence.give_up(format!("{} {why}", path.display()));
        }
        self.evidence.assembly.merge(found.assembly);
        // Every build reads some header of the system's that pastes, but only for its own use.
        self.evidence.pastes |= found.pastes && !path.starts_with("/usr");
        if found.computed && !self.computed.contains(&folder) {
            self.computed.push(folder.clone());
        }
        if *place == self.source {
            // gcc takes a precompiled header only for the source's first `#include`, so a hit need not look for others.
            let mut first = found.lookups[..found.leading.unwrap_or(found.lookups.len())].to_vec();
            if found.computed {
                first.extend(self.names_read(true).iter().map(|name| plain(name, true)));
            }
            first.iter().for_each(|lookup| self.watch_precompiled(lookup.quoted.then_some(&folder), lookup, "gch"));
        }
        for lookup in found.lookups {
            self.look(lookup.quoted.then(|| folder.clone()), lookup);
        }
    }

    fn prelude(&mut self, from: Place, name: &Path) {
        let lookup = plain(name, true);
        ["gch", "pch"].into_iter().for_each(|extension| self.watch_precompiled(Some(&from), &lookup, extension));
        self.look(Some(from), lookup);
    }

    /// Where a header is looked for: in order, and at any point.
    fn places(&self, from: Option<&Place>, lookup: &Lookup) -> (Vec<Place>, Vec<Place>) {
        if lookup.name.is_absolute() {
            return (vec![Place::new(ABSOLUTE, &lookup.name)], Vec::new());
        }
        let Search { quoted, angled, unordered, .. } = self.search;
        let folders = from.into_iter().chain(quoted.iter().filter(|_| lookup.quoted || lookup.next)).chain(angled);
        let below = |folder: &Place| folder.join(&lookup.name);
        (folders.map(below).collect(), unordered.iter().map(below).collect())
    }

    /// Whether a file's contents count. Under `#pragma once` gcc skips a copy of a file that it has read, and does
    /// not list it.
    fn was_read(&self, place: &Place, file: &Metadata) -> bool {
        let is_copy = |others: &Vec<PathBuf>| {
            let text = read_file(&self.folders.path(place));
            text.is_ok_and(|text| others.iter().any(|other| read_file(other).is_ok_and(|other| other == text)))
        };
        self.read.as_ref().is_none_or(|read| read.contains_key(&file.identity))
            || self.sizes.get(&file.size).is_some_and(is_copy)
    }

    fn look(&mut self, from: Option<Place>, lookup: Lookup) {
        if !self.done.insert((from.clone(), lookup.clone())) {
            return;
        }
        let (places, unordered) = self.places(from.as_ref(), &lookup);
        let files: Vec<_> = places.iter().map(|place| self.metadata(place).filter(Metadata::is_file)).collect();
        let was_read = |trace: &Self, place: &Place, file: &Option<Metadata>| {
            !lookup.probe && file.is_some_and(|file| trace.was_read(place, &file))
        };
        let read: Vec<bool> = places.iter().zip(&files).map(|(place, file)| was_read(self, place, file)).collect();
        let through_first = files.iter().position(Option::is_some).map_or(places.len(), |first| first + 1);
        let searched = match (lookup.next, read.iter().position(|&read| read)) {
            (true, _) => places.len(),
            (false, Some(first)) => first + 1,
            (false, None) if lookup.probe || !self.search.complete => through_first,
            // The line was never reached.
            (false, None) => 0,
        };
        places[..through_first].iter().for_each(|place| self.refuse_precompiled(place));
        let mut looked: Vec<_> = places.into_iter().zip(read).take(searched).collect();
        let mut is_found = files.iter().any(Option::is_some);
        for place in unordered {
            let file = self.metadata(&place).filter(Metadata::is_file);
            is_found |= file.is_some();
            self.refuse_precompiled(&place);
            let read = was_read(self, &place, &file);
            looked.push((place, read));
        }
        let is_known = match self.search.unknown {
            Unknown::None => true,
            Unknown::Unlisted => is_found,
            Unknown::Searched => (from.is_some() || lookup.name.is_absolute()) && files[0].is_some(),
        };
        if !is_known && !lookup.probe && self.read.is_none() {
            let advice = "add {depfile} to the command, as in -MD -MF {depfile}, and do not use -MMD";
            self.evidence.give_up(format!("only the compiler knows where it finds {:?}; {advice}", lookup.name));
        }
        for (place, read) in looked {
            if read { self.waiting.push(place) } else { self.note_presence(place) }
        }
    }

    /// Notes each place where a new precompiled header would be taken.
    fn watch_precompiled(&mut self, from: Option<&Place>, lookup: &Lookup, extension: &str) {
        let (mut places, unordered) = self.places(from, lookup);
        let first = places.iter().position(|place| self.metadata(place).is_some_and(|metadata| metadata.is_file()));
        places.truncate(first.map_or(places.len(), |first| first + 1));
        for Place { base, rest } in places.into_iter().chain(unordered) {
            self.note_presence(Place::new(base, rest.with_added_extension(extension)));
        }
    }

    /// A compiler takes one in place of the header, and then lists neither it nor what went into it.
    fn refuse_precompiled(&mut self, header: &Place) {
        let mut precompiled =
            ["gch", "pch"].into_iter().map(|extension| self.folders.path(header).with_added_extension(extension));
        if let Some(path) = precompiled.find(|path| self.evidence.metadata(path).is_some()) {
            self.evidence.give_up(format!("{} is a precompiled header", path.display()));
        }
    }

    fn note_presence(&mut self, mut place: Place) {
        // One absent folder of the system's, such as /usr/local/include/bits, answers for a hundred headers.
        while place.base == ABSOLUTE && place.rest.parent().is_some() && self.metadata(&place.parent()).is_none() {
            place = place.parent();
        }
        self.evidence.note(Kind::Presence, &place);
    }

    /// The name that a macro gave, or that the compiler included unasked, is some file's path below some folder.
    fn names_read(&self, even_reached: bool) -> Vec<PathBuf> {
        let wanted = |(identity, _): &(&Identity, _)| even_reached || !self.reached.contains(*identity);
        let Search { quoted, angled, unordered, .. } = self.search;
        let folders = quoted.iter().chain(angled).chain(unordered).chain(&self.computed);
        let folders: Vec<PathBuf> = folders.map(|folder| self.folders.path(folder)).collect();
        let paths = self.read.iter().flatten().filter(wanted).map(|(_, path)| self.folders.root().join(path));
        let below =
            |path: PathBuf| folders.iter().filter_map(move |folder| Some(path.strip_prefix(folder).ok()?.to_owned()));
        paths.flat_map(below).collect()
    }

    fn guess_names(&mut self) {
        for name in self.names_read(!self.computed.is_empty()) {
            self.look(None, plain(&name, false));
            self.computed.clone().into_iter().for_each(|folder| self.look(Some(folder), plain(&name, true)));
        }
    }

    /// Files that the compiler read, and that no search leads to.
    fn take_strays(&mut self) {
        for (identity, path) in self.read.iter().flatten() {
            if self.reached.insert(*identity) {
                self.evidence.pin_around(path);
                self.waiting.push(Place::reported(path));
            }
        }
    }
}
