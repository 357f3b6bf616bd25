//! The cache's categories that compiling uses. All of them decide what code runs, so they start with `code:`.

/// Under a key, its latest builds.
pub(super) const BUILDS: &str = "code:compile";
/// Under a source's name or path, its latest keys.
pub(super) const HISTORY: &str = "code:compile-history";
/// Under a large file's stamp, its digest.
pub(super) const DIGESTS: &str = "code:compile-digest";
/// Under an external compiler, the digest of what its version command last printed.
pub(super) const VERSIONS: &str = "code:compile-version";
