//! Retracing the search for each header, to record it and every place where a new file would be found first.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use super::folders::{ABSOLUTE, Base, Folders, Place, ROOT, Role, Word, with_role};
use super::inputs::Kind;
use super::plan::read_file;
use super::scan::{Lookup, scan};
use crate::sys::file::Facts;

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
}

impl Search {
    /// What the usual options mean.
    pub fn of_words(words: &[Word]) -> Self {
        let angled = with_role(words, Role::Headers).chain(with_role(words, Role::System));
        Self {
            quoted: with_role(words, Role::Quoted).cloned().collect(),
            angled: angled.cloned().collect(),
            complete: false,
        }
    }
}

struct Trace<'a, 'b> {
    evidence: &'a mut Evidence<'b>,
    folders: &'b Folders,
    search: &'a Search,
    /// The files that the compiler says it read. Without them, every header that could be read counts.
    read: Option<HashMap<Identity, PathBuf>>,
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
    let identify = |path: &PathBuf| match Facts::of_target(&plan.folders.root().join(path)) {
        Ok(facts) => Some((facts.identity, path.clone())),
        Err(cause) => {
            evidence.give_up(format!("the compiler read {}: {cause}", path.display()));
            None
        }
    };
    let read = read.map(|paths| paths.iter().filter_map(identify).collect());
    let (reached, visited, done, computed) = Default::default();
    let waiting = vec![source];
    let mut trace = Trace { evidence, folders: &plan.folders, search, read, reached, visited, done, waiting, computed };
    for word in &plan.words {
        match word {
            Word::Path { role: Role::Prelude, place, .. } => trace.look(Some(place.parent()), plain(&place.rest, true)),
            Word::Searched { name, .. } => trace.look(Some(Place::new(ROOT, "")), plain(name, true)),
            _ => {}
        }
    }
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
    fn facts(&self, place: &Place) -> Option<Facts> {
        self.evidence.facts(&self.folders.path(place))
    }

    fn visit(&mut self, place: &Place) {
        self.evidence.note(Kind::File, place);
        let (path, folder) = (self.folders.path(place), place.parent());
        let Some(Facts { identity, .. }) = self.facts(place) else { return };
        self.reached.insert(identity);
        if !self.visited.insert((place.base, identity, self.facts(&folder).map(|facts| facts.identity))) {
            return;
        }
        let Ok(found) = read_file(&path).map(|text| scan(&text)) else {
            return self.evidence.give_up(format!("{} cannot be read", path.display()));
        };
        let blind = (found.computed && self.read.is_none()).then_some("includes a header that a macro names");
        if let Some(why) = found.unknowable.or(blind) {
            self.evidence.give_up(format!("{} {why}", path.display()));
        }
        if found.computed && !self.computed.contains(&folder) {
            self.computed.push(folder.clone());
        }
        for lookup in found.lookups {
            self.look(lookup.quoted.then(|| folder.clone()), lookup);
        }
    }

    fn look(&mut self, from: Option<Place>, lookup: Lookup) {
        if !self.done.insert((from.clone(), lookup.clone())) {
            return;
        }
        let Search { quoted, angled, complete } = self.search;
        let folders = from.iter().chain(quoted.iter().filter(|_| lookup.quoted || lookup.next)).chain(angled);
        let mut places: Vec<Place> = folders.map(|folder| folder.join(&lookup.name)).collect();
        if lookup.name.is_absolute() {
            places = vec![Place::new(ABSOLUTE, &lookup.name)];
        }
        let files: Vec<_> = places.iter().map(|place| self.facts(place).filter(Facts::is_file)).collect();
        let was_read = |file: &Option<Facts>| {
            file.is_some_and(|file| {
                !lookup.probe && self.read.as_ref().is_none_or(|read| read.contains_key(&file.identity))
            })
        };
        let read: Vec<bool> = files.iter().map(was_read).collect();
        let through_first = files.iter().position(Option::is_some).map_or(places.len(), |first| first + 1);
        let searched = match (lookup.next, read.iter().position(|&read| read)) {
            (true, _) => places.len(),
            (false, Some(first)) => first + 1,
            (false, None) if lookup.probe || !complete => through_first,
            // The line was never reached.
            (false, None) => 0,
        };
        places[..through_first].iter().for_each(|place| self.refuse_precompiled(place));
        for (place, read) in places.into_iter().zip(read).take(searched) {
            if read { self.waiting.push(place) } else { self.note_presence(place) }
        }
    }

    /// A compiler takes one in place of the header, and then lists neither it nor what went into it.
    fn refuse_precompiled(&mut self, header: &Place) {
        let mut precompiled =
            ["gch", "pch"].into_iter().map(|extension| self.folders.path(header).with_added_extension(extension));
        if let Some(path) = precompiled.find(|path| self.evidence.facts(path).is_some()) {
            self.evidence.give_up(format!("{} is a precompiled header", path.display()));
        }
    }

    fn note_presence(&mut self, mut place: Place) {
        // One absent folder of the system's, such as /usr/local/include/bits, answers for a hundred headers.
        while place.base == ABSOLUTE && place.rest.parent().is_some() && self.facts(&place.parent()).is_none() {
            place = place.parent();
        }
        self.evidence.note(Kind::Presence, &place);
    }

    /// The name that a macro gave, or that the compiler included unasked, is some file's path below some folder.
    fn guess_names(&mut self) {
        let wanted = |(identity, _): &(&Identity, _)| !self.computed.is_empty() || !self.reached.contains(*identity);
        let folders = self.search.quoted.iter().chain(&self.search.angled).chain(&self.computed);
        let folders: Vec<PathBuf> = folders.map(|folder| self.folders.path(folder)).collect();
        let paths = self.read.iter().flatten().filter(wanted).map(|(_, path)| self.folders.root().join(path));
        let below =
            |path: PathBuf| folders.iter().filter_map(move |folder| Some(path.strip_prefix(folder).ok()?.to_owned()));
        for name in paths.flat_map(below).collect::<Vec<_>>() {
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
