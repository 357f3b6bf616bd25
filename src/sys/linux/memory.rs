//! Checking for free memory ahead of a large allocation. Linux overcommits, so allocating too much succeeds, and the
//! OOM killer ends the process later.

use std::fs::read_to_string;
use std::io;
use std::path::Path;

/// Smaller allocations are not worth the cost of reading `/proc`.
const MIN_CHECKED_BYTES: usize = 1 << 20;

/// Fails if the machine, or one of the process's cgroups, has fewer than `bytes` available.
pub fn check_available(bytes: usize) -> io::Result<()> {
    match (bytes >= MIN_CHECKED_BYTES).then(|| available(Path::new("/"))).flatten() {
        Some((available, owner)) if available < bytes as u64 => {
            Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("{owner} has room for {available} bytes")))
        }
        _ => Ok(()),
    }
}

/// Whether an error says that there was too little memory, or that a limit on it was reached.
pub fn is_shortage(cause: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(cause.kind(), OutOfMemory | StorageFull | FileTooLarge)
}

/// The number after `name` in a file of `name number` lines.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

/// The fewest bytes that the machine or any enclosing cgroup has available, and which of them that is.
fn available(root: &Path) -> Option<(u64, &'static str)> {
    let read = |path: &Path| read_to_string(path).unwrap_or_default();
    let meminfo = read(&root.join("proc/meminfo"));
    let machine = field(&meminfo, "MemAvailable:").map(|kib| (kib + field(&meminfo, "SwapFree:").unwrap_or(0)) << 10);

    let mut limits = Vec::from_iter(machine.map(|bytes| (bytes, "this machine")));
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, limit, used, prefix, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", "memory.current", "", group),
            [_, "memory", group] => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", group)
            }
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors().map(|group| root.join(mount).join(group)) {
            let number = |file: &str| read(&folder.join(file)).trim().parse::<u64>().ok();
            if let Some((limit, used)) = number(limit).zip(number(used)) {
                let statistics = read(&folder.join("memory.stat"));
                let cached =
                    ["active_file", "inactive_file"].map(|name| field(&statistics, &format!("{prefix}{name}")));
                let unreclaimable = used.saturating_sub(cached.into_iter().flatten().sum());
                limits.push((limit.saturating_sub(unreclaimable), "the cgroup of this process"));
            }
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> Option<(u64, &'static str)> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   900 kB\nSwapFree: 100 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        available(root.path())
    }

    #[test]
    fn the_tightest_enclosing_cgroup_decides_and_its_page_cache_counts_as_free() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/memory.current", "10\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "4000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 300\nactive_file 200\n"),
        ];
        assert_eq!(available_with(&files), Some((1500, "the cgroup of this process")));
    }

    #[test]
    fn a_containers_first_version_cgroup_is_found_at_the_mount() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "200\n"),
        ];
        assert_eq!(available_with(&files).unwrap().0, 500);
        assert_eq!(available_with(&[]), Some((1_024_000, "this machine")));
    }
}
