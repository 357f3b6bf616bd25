//! Whether memory can be had. Taking more than there is does not fail: it wakes the kernel's OOM killer.

use std::fs::read_to_string;
use std::io;
use std::path::Path;

/// Less than this is not worth reading `/proc` for.
const WORTH_CHECKING: usize = 1 << 20;

/// Fails, saying how much there is, if neither the machine nor the process's cgroups have room for `bytes`.
pub fn check_available(bytes: usize) -> io::Result<()> {
    match (bytes >= WORTH_CHECKING).then(|| room(Path::new("/"))).flatten() {
        Some((room, whose)) if room < bytes as u64 => {
            Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("{whose} has room for {room} bytes")))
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

fn room(root: &Path) -> Option<(u64, &'static str)> {
    let read = |path: &Path| read_to_string(path).unwrap_or_default();
    let meminfo = read(&root.join("proc/meminfo"));
    let machine = field(&meminfo, "MemAvailable:").map(|kib| (kib + field(&meminfo, "SwapFree:").unwrap_or(0)) << 10);

    let mut rooms = Vec::from_iter(machine.map(|bytes| (bytes, "this machine")));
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
                let kept = used.saturating_sub(cached.into_iter().flatten().sum());
                rooms.push((limit.saturating_sub(kept), "the cgroup of this process"));
            }
        }
    }
    rooms.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(files: &[(&str, &str)]) -> Option<(u64, &'static str)> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   900 kB\nSwapFree: 100 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        room(root.path())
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
        assert_eq!(room_with(&files), Some((1500, "the cgroup of this process")));
    }

    #[test]
    fn a_containers_first_version_cgroup_is_found_at_the_mount() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "200\n"),
        ];
        assert_eq!(room_with(&files).unwrap().0, 500);
        assert_eq!(room_with(&[]), Some((1_024_000, "this machine")));
    }
}
