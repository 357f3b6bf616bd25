//! Lists of folders from which code is loaded.

use std::fmt;
use std::path::PathBuf;

use super::value::{Value, quoted};

/// Absolute folders, separated by colons. Relative ones are refused, since anyone might be able to write the working
/// directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders(pub Vec<PathBuf>);

impl Value for Folders {
    const TYPE: &'static str = "folders";

    fn parse(text: &str) -> Result<Self, String> {
        let folders: Vec<PathBuf> = text.split(':').filter(|folder| !folder.is_empty()).map(PathBuf::from).collect();
        match folders.iter().find(|folder| folder.is_relative()) {
            Some(relative) => {
                let folder = quoted(&relative.to_string_lossy(), text);
                Err(format!("{folder} depends on the working directory; give an absolute path"))
            }
            None => Ok(Self(folders)),
        }
    }
}

impl fmt::Display for Folders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folders: Vec<_> = self.0.iter().map(|folder| folder.to_string_lossy()).collect();
        f.write_str(&folders.join(":"))
    }
}
