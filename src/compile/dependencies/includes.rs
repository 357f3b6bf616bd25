//! Repeating the compiler's search for each header, to record the header and each path where a new file would shadow
//! it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::tracker::DependencyTracker;
use crate::compile::bytes::read_file;
use crate::compile::folders::{ABSOLUTE, Argument, Base, Folders, ROOT, RelocatablePath, Role, with_role};
use crate::compile::inputs::InputKind;
use crate::compile::parse::source::{Lookup, scan};
use crate::sys::file::Metadata;

type Identity = (u64, u64);

/// Where a compiler looks for headers.
#[derive(Clone, Debug, Default)]
pub(in crate::compile) struct Search {
    /// For `"name"`, after the folder of the file that asks.
    pub quoted: Vec<RelocatablePath>,
    /// For `<name>`, and for `"name"` after `quoted`.
    pub angled: Vec<RelocatablePath>,
    /// Whether the compiler has said that it looks nowhere else.
    pub complete: bool,
    /// Folders that may be searched at any point.
    pub unordered: Vec<RelocatablePath>,
    /// Headers that may be read before the source, beyond those of the request's arguments.
    pub forced_includes: Vec<RelocatablePath>,
    pub unknown: Unknown,
}

/// Which headers may come from a folder that is not in the lists. Only a dependency file can tell of those.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::compile) enum Unknown {
    /// None: a header that the lists lack is built into the compiler.
    #[default]
    None,
    /// Any header that the listed folders lack.
    Unlisted,
    /// Any header that is not beside the file that includes it.
    Searched,
}

impl Search {
    /// The folders of `-I`, `-iquote`, `-isystem` and `-idirafter`.
    pub fn of_arguments(words: &[Argument]) -> Self {
        let angled = with_role(words, Role::Headers).chain(with_role(words, Role::System));
        Self {
            quoted: with_role(words, Role::Quoted).cloned().collect(),
            angled: angled.cloned().collect(),
            ..Self::default()
        }
    }
}

struct Trace<'a, 'b> {
    tracker: &'a mut DependencyTracker<'b>,
    folders: &'b Folders,
    search: &'a Search,
    /// The files that the compiler says it read. Without them, every header that could be read counts.
    read: Option<HashMap<Identity, PathBuf>>,
    /// Those files again, by size.
    sizes: HashMap<u64, Vec<PathBuf>>,
    source: RelocatablePath,
    reached: HashSet<Identity>,
    /// Includes the folder, since a file's own quoted includes depend on the path that led to it.
    visited: HashSet<(Base, Identity, Option<Identity>)>,
    done: HashSet<(Option<RelocatablePath>, Lookup)>,
    waiting: Vec<RelocatablePath>,
    /// The folders of files in which a macro names a header.
    computed: Vec<RelocatablePath>,
}

/// Records the source, the headers that it includes, and the paths that were searched without finding one.
pub(in crate::compile) fn trace(
    tracker: &mut DependencyTracker<'_>,
    source: RelocatablePath,
    search: &Search,
    read: Option<&[PathBuf]>,
) {
    let resolved = tracker.context.resolved;
    let mut sizes = HashMap::<_, Vec<_>>::new();
    let identify = |path: &PathBuf| match Metadata::of_target(&resolved.folders.root().join(path)) {
        Ok(metadata) => {
            sizes.entry(metadata.size).or_default().push(resolved.folders.root().join(path));
            Some((metadata.identity, path.clone()))
        }
        Err(cause) => {
            tracker.mark_uncacheable(format!("the compiler read {}: {cause}", path.display()));
            None
        }
    };
    let read = read.map(|paths| paths.iter().filter_map(identify).collect());
    let (reached, visited, done, computed) = Default::default();
    let waiting = vec![source.clone()];
    let mut trace = Trace {
        tracker,
        folders: &resolved.folders,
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
    for word in &resolved.arguments {
        match word {
            Argument::Path { role: Role::ForcedInclude, location, .. } => {
                trace.forced_include(location.parent(), &location.rest)
            }
            Argument::Searched { name, .. } => trace.forced_include(RelocatablePath::new(ROOT, ""), name),
            _ => {}
        }
    }
    search
        .forced_includes
        .iter()
        .for_each(|location| trace.forced_include(RelocatablePath::new(ROOT, ""), &location.rest));
    while !trace.waiting.is_empty() {
        while let Some(location) = trace.waiting.pop() {
            trace.visit(&location);
        }
        trace.guess_names();
        if trace.waiting.is_empty() {
            trace.add_unreached();
        }
    }
}

fn plain(name: &Path, quoted: bool) -> Lookup {
    Lookup { name: name.to_owned(), quoted, probe: false, next: false }
}

impl Trace<'_, '_> {
    fn metadata(&self, location: &RelocatablePath) -> Option<Metadata> {
        self.tracker.metadata(&self.folders.path(location))
    }

    fn visit(&mut self, location: &RelocatablePath) {
        self.tracker.add(InputKind::File, location);
        let (path, folder) = (self.folders.path(location), location.parent());
        let Some(Metadata { identity, .. }) = self.metadata(location) else { return };
        self.reached.insert(identity);
        if !self.visited.insert((location.base, identity, self.metadata(&folder).map(|metadata| metadata.identity))) {
            return;
        }
        let Ok(found) = read_file(&path).map(|text| scan(&text)) else {
            return self.tracker.mark_uncacheable(format!("{} cannot be read", path.display()));
        };
        let unlisted = (found.computed && self.read.is_none()).then_some("includes a header that a macro names");
        if let Some(why) = found.uncacheable.or(unlisted) {
            self.tracker.mark_uncacheable(format!("{} {why}", path.display()));
        }
        self.tracker.assembly.merge(found.assembly);
        // Every build reads system headers that paste tokens, and those never form an `asm` statement.
        self.tracker.pastes |= found.pastes && !path.starts_with("/usr");
        if found.computed && !self.computed.contains(&folder) {
            self.computed.push(folder.clone());
        }
        if *location == self.source {
            // gcc takes a precompiled header only for the source's first `#include`, so a hit need not look for others.
            let mut first = found.lookups[..found.leading.unwrap_or(found.lookups.len())].to_vec();
            if found.computed {
                first.extend(self.names_read(true).iter().map(|name| plain(name, true)));
            }
            first.iter().for_each(|lookup| self.track_precompiled(lookup.quoted.then_some(&folder), lookup, "gch"));
        }
        for lookup in found.lookups {
            self.search_for(lookup.quoted.then(|| folder.clone()), lookup);
        }
    }

    fn forced_include(&mut self, from: RelocatablePath, name: &Path) {
        let lookup = plain(name, true);
        ["gch", "pch"].into_iter().for_each(|extension| self.track_precompiled(Some(&from), &lookup, extension));
        self.search_for(Some(from), lookup);
    }

    /// Where a header is looked for: in order, and at any point.
    fn locations(
        &self,
        from: Option<&RelocatablePath>,
        lookup: &Lookup,
    ) -> (Vec<RelocatablePath>, Vec<RelocatablePath>) {
        if lookup.name.is_absolute() {
            return (vec![RelocatablePath::new(ABSOLUTE, &lookup.name)], Vec::new());
        }
        let Search { quoted, angled, unordered, .. } = self.search;
        let folders = from.into_iter().chain(quoted.iter().filter(|_| lookup.quoted || lookup.next)).chain(angled);
        let below = |folder: &RelocatablePath| folder.join(&lookup.name);
        (folders.map(below).collect(), unordered.iter().map(below).collect())
    }

    /// Whether a file's contents count. Under `#pragma once` gcc skips a copy of a file that it has read, and does
    /// not list it.
    fn was_read(&self, location: &RelocatablePath, file: &Metadata) -> bool {
        let is_copy = |others: &Vec<PathBuf>| {
            let text = read_file(&self.folders.path(location));
            text.is_ok_and(|text| others.iter().any(|other| read_file(other).is_ok_and(|other| other == text)))
        };
        self.read.as_ref().is_none_or(|read| read.contains_key(&file.identity))
            || self.sizes.get(&file.size).is_some_and(is_copy)
    }

    fn search_for(&mut self, from: Option<RelocatablePath>, lookup: Lookup) {
        if !self.done.insert((from.clone(), lookup.clone())) {
            return;
        }
        let (locations, unordered) = self.locations(from.as_ref(), &lookup);
        let files: Vec<_> =
            locations.iter().map(|location| self.metadata(location).filter(Metadata::is_file)).collect();
        let was_read = |trace: &Self, location: &RelocatablePath, file: &Option<Metadata>| {
            !lookup.probe && file.is_some_and(|file| trace.was_read(location, &file))
        };
        let read: Vec<bool> =
            locations.iter().zip(&files).map(|(location, file)| was_read(self, location, file)).collect();
        let through_first = files.iter().position(Option::is_some).map_or(locations.len(), |first| first + 1);
        let searched = match (lookup.next, read.iter().position(|&read| read)) {
            (true, _) => locations.len(),
            (false, Some(first)) => first + 1,
            (false, None) if lookup.probe || !self.search.complete => through_first,
            // The line was never reached.
            (false, None) => 0,
        };
        locations[..through_first].iter().for_each(|location| self.refuse_precompiled(location));
        let mut looked: Vec<_> = locations.into_iter().zip(read).take(searched).collect();
        let mut is_found = files.iter().any(Option::is_some);
        for location in unordered {
            let file = self.metadata(&location).filter(Metadata::is_file);
            is_found |= file.is_some();
            self.refuse_precompiled(&location);
            let read = was_read(self, &location, &file);
            looked.push((location, read));
        }
        let is_known = match self.search.unknown {
            Unknown::None => true,
            Unknown::Unlisted => is_found,
            Unknown::Searched => (from.is_some() || lookup.name.is_absolute()) && files[0].is_some(),
        };
        if !is_known && !lookup.probe && self.read.is_none() {
            let advice = "add {depfile} to the command, as in -MD -MF {depfile}, and do not use -MMD";
            self.tracker
                .mark_uncacheable(format!("only the compiler knows where it finds {:?}; {advice}", lookup.name));
        }
        for (location, read) in looked {
            if read { self.waiting.push(location) } else { self.track_presence(location) }
        }
    }

    /// Records each path at which a new precompiled header would be used.
    fn track_precompiled(&mut self, from: Option<&RelocatablePath>, lookup: &Lookup, extension: &str) {
        let (mut locations, unordered) = self.locations(from, lookup);
        let first =
            locations.iter().position(|location| self.metadata(location).is_some_and(|metadata| metadata.is_file()));
        locations.truncate(first.map_or(locations.len(), |first| first + 1));
        for RelocatablePath { base, rest } in locations.into_iter().chain(unordered) {
            self.track_presence(RelocatablePath::new(base, rest.with_added_extension(extension)));
        }
    }

    /// A precompiled header makes the build uncacheable: the compiler lists neither it nor the headers in it.
    fn refuse_precompiled(&mut self, header: &RelocatablePath) {
        let mut precompiled =
            ["gch", "pch"].into_iter().map(|extension| self.folders.path(header).with_added_extension(extension));
        if let Some(path) = precompiled.find(|path| self.tracker.metadata(path).is_some()) {
            self.tracker.mark_uncacheable(format!("{} is a precompiled header", path.display()));
        }
    }

    fn track_presence(&mut self, mut location: RelocatablePath) {
        // Recording one absent system folder, such as /usr/local/include/bits, covers all the headers below it.
        while location.base == ABSOLUTE
            && location.rest.parent().is_some()
            && self.metadata(&location.parent()).is_none()
        {
            location = location.parent();
        }
        self.tracker.add(InputKind::Presence, &location);
    }

    /// Each name by which a macro, or the compiler itself, could have included one of the files that were read.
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
            self.search_for(None, plain(&name, false));
            self.computed.clone().into_iter().for_each(|folder| self.search_for(Some(folder), plain(&name, true)));
        }
    }

    /// Adds the files that the compiler read but that no `#include` led to.
    fn add_unreached(&mut self) {
        for (identity, path) in self.read.iter().flatten() {
            if self.reached.insert(*identity) {
                self.tracker.pin_around(path);
                self.waiting.push(RelocatablePath::reported(path));
            }
        }
    }
}
