//! Read-only access to the cgroup (v1 or v2) that a scheduler created for the job.

use std::fs;
use std::path::{Path, PathBuf};

use crate::procfs::{get_page_size, read_key_values, read_number};

#[derive(Debug)]
pub struct Cgroup {
    /// The path as listed in /proc/PID/cgroup.
    pub path: String,
    cpu: Option<ControllerDirectory>,
    memory: Option<ControllerDirectory>,
    unified: Option<PathBuf>,
}

#[derive(Debug)]
enum ControllerDirectory {
    V1(PathBuf),
    V2(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryStats {
    /// The pages that cannot be reclaimed: anonymous, shared, locked and swapped.
    pub required_bytes: u64,
    pub cache_bytes: u64,
    /// The parts of the cache that processes map, and that was accessed more than once.
    pub mapped_bytes: u64,
    pub active_bytes: u64,
    /// Charged memory that is not in `required_bytes`: page cache and kernel memory.
    pub overhead_bytes: u64,
    /// The peak charged memory, including page cache.
    pub peak_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub refaulted_bytes: Option<u64>,
}

impl Cgroup {
    /// Finds the cgroup of `job_id` under `root`, which is `/` outside tests. A cgroup not named after the job is
    /// ignored, because it may contain other jobs.
    pub fn find(root: &Path, job_id: &str) -> Option<Self> {
        let read_proc_file = |name| fs::read_to_string(root.join("proc/self").join(name)).ok();
        let (cgroups, mounts) = (read_proc_file("cgroup")?, read_proc_file("mountinfo")?);
        let find_hierarchy = |controller| find_job_cgroup(root, &cgroups, &mounts, controller, job_id);
        let unified = find_hierarchy("");
        let directory = |controller, probe_files: [&str; 2]| {
            let v1 = find_hierarchy(controller).filter(|(_, directory)| directory.join(probe_files[0]).exists());
            let v2 = unified.clone().filter(|(_, directory)| directory.join(probe_files[1]).exists());
            v1.map(|(path, at)| (path, ControllerDirectory::V1(at)))
                .or(v2.map(|(path, at)| (path, ControllerDirectory::V2(at))))
                .unzip()
        };
        let (cpu_path, cpu) = directory("cpuacct", ["cpuacct.usage", "cpu.stat"]);
        let (memory_path, memory) = directory("memory", ["memory.stat", "memory.stat"]);
        Some(Self { path: memory_path.or(cpu_path)?, cpu, memory, unified: unified.map(|(_, directory)| directory) })
    }

    /// Returns the cgroup's CPU time, including exited processes.
    pub fn read_cpu_seconds(&self) -> Option<f64> {
        match self.cpu.as_ref()? {
            ControllerDirectory::V1(directory) => Some(read_number(directory.join("cpuacct.usage"))? as f64 / 1e9),
            ControllerDirectory::V2(directory) => {
                Some(read_key_values(directory.join("cpu.stat"), ["usage_usec"])?[0]? as f64 / 1e6)
            }
        }
    }

    /// Returns the time during which at least one task was stalled on I/O.
    pub fn read_io_stall_seconds(&self) -> Option<f64> {
        let pressure = fs::read_to_string(self.unified.as_ref()?.join("io.pressure")).ok()?;
        Some(pressure.lines().next()?.rsplit_once("total=")?.1.parse::<u64>().ok()? as f64 / 1e6)
    }

    pub fn read_memory_stats(&self) -> Option<MemoryStats> {
        let (values, [charged, peak, swap, oom_kills]) = match self.memory.as_ref()? {
            ControllerDirectory::V1(directory) => {
                let keys = [
                    "total_rss",
                    "total_cache",
                    "total_shmem",
                    "total_active_file",
                    "total_inactive_file",
                    "total_mapped_file",
                    "total_workingset_refault_file",
                    "total_swap",
                ];
                let [values @ .., swap] = read_key_values(directory.join("memory.stat"), keys)?;
                let usage = ["memory.usage_in_bytes", "memory.max_usage_in_bytes"]
                    .map(|name| read_number(directory.join(name)));
                (values, [usage[0], usage[1], swap, count_oom_kills(directory, 2)])
            }
            ControllerDirectory::V2(directory) => {
                let keys = [
                    "anon",
                    "file",
                    "shmem",
                    "active_file",
                    "inactive_file",
                    "file_mapped",
                    "workingset_refault_file",
                    "workingset_refault",
                ];
                let [mut values @ .., legacy_refaults] = read_key_values(directory.join("memory.stat"), keys)?;
                values[6] = values[6].or(legacy_refaults);
                let [charged, peak, swap] = ["memory.current", "memory.peak", "memory.swap.current"]
                    .map(|name| read_number(directory.join(name)));
                let kills = read_key_values(directory.join("memory.events"), ["oom_kill"]).and_then(|[kills]| kills);
                (values, [charged, peak, swap, kills])
            }
        };
        let [anon, file, shmem, active, inactive, mapped, refaults] = values;
        // Shared and locked pages are counted in `file`, but are on neither list of reclaimable pages.
        let reclaimable = active.zip(inactive).map_or(u64::MAX, |(active, inactive)| active.saturating_add(inactive));
        let cache = file?.saturating_sub(shmem.unwrap_or(0)).min(reclaimable);
        let resident = anon?.saturating_add(file? - cache);
        Some(MemoryStats {
            required_bytes: resident.saturating_add(swap.unwrap_or(0)),
            cache_bytes: cache,
            mapped_bytes: mapped.unwrap_or(0).saturating_sub(file? - cache).min(cache),
            active_bytes: active.unwrap_or(0),
            overhead_bytes: charged.unwrap_or(0).saturating_sub(resident).max(cache),
            peak_bytes: peak,
            oom_kills,
            refaulted_bytes: refaults.map(|pages| pages.saturating_mul(get_page_size())),
        })
    }

    pub fn read_memory_limit(&self) -> Option<u64> {
        let limit = match self.memory.as_ref()? {
            ControllerDirectory::V1(directory) => read_number(directory.join("memory.limit_in_bytes")),
            ControllerDirectory::V2(directory) => read_number(directory.join("memory.max")),
        };
        // cgroup v1 represents "no limit" as a very large number.
        limit.filter(|&limit| limit < 1 << 60)
    }
}

/// Sums OOM kills in `directory` and up to `max_depth` levels below it. cgroup v1 counts a kill only in the killed
/// process's own cgroup: a step or a task.
fn count_oom_kills(directory: &Path, max_depth: u8) -> Option<u64> {
    let own_count = read_key_values(directory.join("memory.oom_control"), ["oom_kill"])?[0]?;
    let entries = (max_depth > 0).then(|| fs::read_dir(directory)).into_iter().flatten().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Some(
        children.filter_map(|child| count_oom_kills(&child.path(), max_depth - 1)).fold(own_count, u64::saturating_add),
    )
}

/// Returns the job's cgroup path and directory in the hierarchy of `controller`. An empty `controller` selects the
/// unified hierarchy.
fn find_job_cgroup(
    root: &Path,
    cgroups: &str,
    mounts: &str,
    controller: &str,
    job_id: &str,
) -> Option<(String, PathBuf)> {
    let has_controller = |controllers: &str| controllers.split(',').any(|name| name == controller);
    let own_cgroup = cgroups
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        .find(|(controllers, _)| has_controller(controllers))?;
    let job_path = find_job_path(own_cgroup.1, job_id)?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mount, filesystem): (Vec<_>, Vec<_>) = (mount.split(' ').collect(), filesystem.split(' ').collect());
        let is_matching_mount = if controller.is_empty() {
            filesystem[0] == "cgroup2"
        } else {
            filesystem[0] == "cgroup" && has_controller(filesystem.get(2)?)
        };
        let relative_path = Path::new(&job_path).strip_prefix(mount.get(3)?).ok().filter(|_| is_matching_mount)?;
        Some((job_path.clone(), root.join(mount.get(4)?.trim_start_matches('/')).join(relative_path)))
    })
}

/// Returns the job-level prefix of `path`. Under Slurm it is the parent of a `step_` directory, regardless of its name.
/// PBS and Torque name it after `job_id`.
fn find_job_path(path: &str, job_id: &str) -> Option<String> {
    let components: Vec<&str> = path.split('/').collect();
    let job_number = job_id.split('.').next()?;
    let is_job = |index: usize| {
        let is_step_parent = components.get(index + 1).is_some_and(|next| next.starts_with("step_"));
        let is_slurm_job = components[index]
            .strip_prefix("job_")
            .map_or(is_step_parent && components[index].len() == 14, |id| id == job_id);
        let is_under_pbs =
            components[..index].iter().any(|component| component.contains("pbs") || component.contains("torque"));
        is_slurm_job || is_under_pbs && components[index].split('.').next() == Some(job_number)
    };
    (0..components.len()).find(|&index| is_job(index)).map(|index| components[..=index].join("/"))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    pub const V2_JOB: &str = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7";

    pub fn write_files(directory: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            fs::create_dir_all(directory.join(name).parent().unwrap()).unwrap();
            fs::write(directory.join(name), text).unwrap();
        }
    }

    pub fn create_v2_hierarchy() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let proc_cgroup = "0::/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0\n";
        write_files(&root.path().join("proc/self"), &[("cgroup", proc_cgroup), ("mountinfo", V2_MOUNT)]);
        let files = [
            ("cpu.stat", "usage_usec 2500000\nuser_usec 2000000\n"),
            (
                "memory.stat",
                "anon_thp 1000\nanon 2000\nfile 12500\nfile_mapped 9\nshmem 500\nworkingset_refault_file 2\n",
            ),
            ("memory.current", "14600\n"),
            ("memory.peak", "14700\n"),
            ("memory.max", "16000\n"),
            ("memory.events", "max 40\noom 0\noom_kill 0\n"),
            ("io.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull avg10=0.00 total=9\n"),
            ("step_batch/user/task_0/memory.max", "max\n"),
        ];
        write_files(&root.path().join(V2_JOB), &files);
        root
    }

    #[test]
    fn v2_job_cgroup_reports_cache_separately() {
        let root = create_v2_hierarchy();
        let job = Cgroup::find(root.path(), "7").unwrap();
        assert_eq!(
            (job.read_cpu_seconds(), job.read_io_stall_seconds(), job.read_memory_limit()),
            (Some(2.5), Some(1.5), Some(16000))
        );
        let refaulted_bytes = Some(2 * get_page_size());
        let expected = MemoryStats {
            required_bytes: 2500,
            cache_bytes: 12000,
            mapped_bytes: 0,
            active_bytes: 0,
            overhead_bytes: 12100,
            peak_bytes: Some(14700),
            oom_kills: Some(0),
            refaulted_bytes,
        };
        assert_eq!(job.read_memory_stats(), Some(expected));
        assert!(Cgroup::find(root.path(), "70").is_none(), "another job's group");
    }

    #[test]
    fn v1_uses_only_controllers_containing_job() {
        let root = tempfile::tempdir().unwrap();
        let proc_cgroup =
            "5:cpu,cpuacct:/system.slice/slurmd.service\n4:memory:/slurm/uid_5/job_7/step_batch/task_0\n0::/\n";
        let mounts = "1 2 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n3 2 0:2 /slurm /cg/mem rw - cgroup cgroup rw,memory\n";
        write_files(
            root.path(),
            &[("proc/self/cgroup", proc_cgroup), ("proc/self/mountinfo", mounts), ("cg/cpu/cpuacct.usage", "9")],
        );
        let files = [
            ("memory.stat", "cache 0\nrss 0\ntotal_cache 900\ntotal_rss 2000\ntotal_shmem 100\ntotal_swap 50\n"),
            ("memory.max_usage_in_bytes", "3000\n"),
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n"),
            ("step_0/memory.oom_control", "oom_kill 0\n"),
            ("step_0/task_1/memory.oom_control", "oom_kill 1\n"),
        ];
        write_files(&root.path().join("cg/mem/uid_5/job_7"), &files);
        let job = Cgroup::find(root.path(), "7").unwrap();
        assert_eq!((job.read_cpu_seconds(), job.read_io_stall_seconds(), job.read_memory_limit()), (None, None, None));
        let expected = MemoryStats {
            required_bytes: 2150,
            cache_bytes: 800,
            mapped_bytes: 0,
            active_bytes: 0,
            overhead_bytes: 800,
            peak_bytes: Some(3000),
            oom_kills: Some(1),
            refaulted_bytes: None,
        };
        assert_eq!(job.read_memory_stats(), Some(expected));
    }

    #[test]
    fn locked_file_pages_are_required_memory() {
        let root = create_v2_hierarchy();
        let stat = "anon 2000\nfile 25000\nshmem 0\nactive_file 600\ninactive_file 400\nfile_mapped 24300\n";
        write_files(&root.path().join(V2_JOB), &[("memory.stat", stat)]);
        let stats = Cgroup::find(root.path(), "7").unwrap().read_memory_stats().unwrap();
        assert_eq!((stats.required_bytes, stats.cache_bytes, stats.mapped_bytes), (26000, 1000, 300));
    }

    #[test]
    fn job_path_is_found_for_each_scheduler() {
        let cases = [
            ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00", "/step_0/user/task_0", "7"),
            ("/pbs_jobs.service/jobid/12.head", "", "12.head.example"),
            ("/torque/12[3].head", "/R0.t0", "12[3].head"),
        ];
        for (job, suffix, id) in cases {
            assert_eq!(find_job_path(&format!("{job}{suffix}"), id).as_deref(), Some(job));
        }
        assert_eq!(find_job_path("/user.slice/7/session-7.scope", "7"), None);
    }
}
