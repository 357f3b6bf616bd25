//! Recording the files that the assembler read.

use std::collections::HashSet;

use super::tracker::DependencyTracker;
use crate::compile::bytes::read_file;
use crate::compile::folders::RelocatablePath;
use crate::compile::inputs::InputKind;
use crate::compile::parse::assembly::Reads;

/// Records each file of `reads`, which must come from preprocessed text, in every folder where the assembler may look.
pub(in crate::compile) fn track(mut reads: Reads, tracker: &mut DependencyTracker<'_>, folders: &[RelocatablePath]) {
    let (resolved, mut seen) = (tracker.context.resolved, HashSet::new());
    while let Some(file) = reads.files.pop() {
        if !seen.insert(file.clone()) {
            continue;
        }
        let mut is_found = false;
        for location in folders.iter().map(|folder| folder.join(&file.name)) {
            let path = resolved.folders.path(&location);
            let exists = tracker.metadata(&path).is_some_and(|metadata| !metadata.is_folder());
            tracker.add(if exists { InputKind::File } else { InputKind::Presence }, &location);
            is_found |= exists;
            if exists && file.is_assembly {
                match read_file(&path) {
                    Ok(text) => reads.add_assembly(&text),
                    Err(cause) => tracker.mark_uncacheable(format!("{}: {cause}", path.display())),
                }
            }
        }
        if !is_found {
            tracker.mark_uncacheable(format!("only the assembler knows where it finds {:?}", file.name));
        }
    }
    if reads.computed || reads.indirect {
        tracker
            .mark_uncacheable("its assembly may read a file through a directive or a name that is computed".to_owned());
    }
}
