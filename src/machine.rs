//! How much of the machine this process may use. Defaults scale with these figures.

use std::path::Path;

use crate::process::PerProcess;

/// The cores that affinity and control groups allow.
pub(crate) fn cores() -> usize {
    static CORES: PerProcess<usize> = PerProcess::new();
    *CORES.get(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// The bytes of RAM, or the tightest limit of the process's control groups.
pub(crate) fn memory() -> usize {
    static MEMORY: PerProcess<usize> = PerProcess::new();
    *MEMORY.get(|| {
        let system = rustix::system::sysinfo();
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits =
            groups.lines().filter_map(|line| group_limit(line, Path::new("/sys/fs/cgroup")));
        limits.fold(system.totalram as usize * system.mem_unit as usize, usize::min)
    })
}

/// The lowest memory limit on the group that a line of `/proc/self/cgroup` names, or above it.
fn group_limit(line: &str, mount: &Path) -> Option<usize> {
    let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => (mount.to_owned(), "memory.max", group),
        ("memory", group) => (mount.join("memory"), "memory.limit_in_bytes", group),
        _ => return None,
    };
    let limit = |group: &Path| {
        std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()
    };
    Path::new(group).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_groups_limit_binds_its_children() {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("job/task")).unwrap();
        std::fs::write(mount.path().join("job/memory.max"), "4096\n").unwrap();
        std::fs::write(mount.path().join("job/task/memory.max"), "max\n").unwrap();
        assert_eq!(group_limit("0::/job/task", mount.path()), Some(4096));
        assert_eq!(group_limit("0::/", mount.path()), None);
        assert_eq!(group_limit("3:cpu:/job", mount.path()), None);
    }
}
