//! Wrappers for calls with no safe binding: fork, signal masks, wait4, ptrace, clocks, madvise and two NVML functions.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::c_int;
use nvml_wrapper::Device;

/// Rust's runtime ignores SIGPIPE before `main`, and resets it for each child. This is the caller's own setting.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static READ_SIGPIPE_AT_START: extern "C" fn() = {
    extern "C" fn read_sigpipe() {
        // SAFETY: a null new action only reads the disposition, into a zeroed C struct.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        };
        WAS_SIGPIPE_IGNORED.store(is_ignored, Ordering::Relaxed);
    }
    read_sigpipe
};

fn check_errno<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs `child_main` in a forked process, which then exits. Returns an error if the caller is multithreaded.
pub fn fork_process(child_main: impl FnOnce()) -> io::Result<u32> {
    if crate::procfs::Stat::from_pid(std::process::id()).is_none_or(|own_stat| own_stat.thread_count > 1) {
        return Err(io::Error::other("cannot fork: /proc is missing, or the process is multithreaded"));
    }
    // SAFETY: the process is single-threaded, so the child inherits no locked mutex.
    match check_errno(unsafe { libc::fork() })? {
        0 => {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child_main));
            // SAFETY: exits the child without running exit handlers, in which a GPU driver can hang.
            unsafe { libc::_exit(0) }
        }
        pid => Ok(pid as u32),
    }
}

/// Closes inherited descriptors above 2, so that this process keeps no pipe or lock of its caller open.
pub fn close_inherited_fds() {
    let open_fds = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open_fds: Vec<c_int> = open_fds.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open_fds.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: every descriptor that this program opens is close-on-exec, so no Rust value owns the others.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// Limits glibc to one arena. By default it reserves 64 MiB per thread, which counts against a job's virtual memory
/// limit.
pub fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Evicts the read-only pages of the executable and libc, which a scheduler counts as job memory. They are paged in
/// again on demand.
pub fn release_code_pages() {
    unsafe extern "C" fn release_segments(program: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> c_int {
        // SAFETY: the loader passes a valid table and name. A read-only segment is identical to its backing file.
        unsafe {
            let program = &*program;
            // The executable has no name. Another library, such as a driver, may have modified its code.
            let name = if program.dlpi_name.is_null() { c"" } else { std::ffi::CStr::from_ptr(program.dlpi_name) };
            if !name.is_empty() && !name.to_bytes().ends_with(b"/libc.so.6") {
                return 0;
            }
            let segments = std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into());
            for segment in
                segments.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0)
            {
                let (start, page_size) = ((program.dlpi_addr + segment.p_vaddr) as usize, rustix::param::page_size());
                let (first, end) =
                    (start.next_multiple_of(page_size), (start + segment.p_filesz as usize) / page_size * page_size);
                libc::madvise(first as *mut _, end.saturating_sub(first), libc::MADV_DONTNEED);
            }
        }
        0
    }
    // SAFETY: the callback retains no pointer.
    unsafe { libc::dl_iterate_phdr(Some(release_segments), null_mut()) };
}

/// The blocked signal set, and the original mask and SIGCHLD handler to restore.
#[derive(Clone, Copy)]
pub struct Signals {
    blocked_mask: libc::sigset_t,
    original_mask: libc::sigset_t,
    sigchld_handler: libc::sighandler_t,
}

impl Signals {
    /// Blocks all signals except terminal stop signals. Unlike a handler, this preserves the dispositions that `nohup`
    /// set.
    pub fn block() -> Self {
        // SAFETY: the sets are plain data, and every pointer is to one of them.
        unsafe {
            let (mut blocked_mask, mut original_mask) = (zeroed(), zeroed());
            libc::sigfillset(&mut blocked_mask);
            for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                libc::sigdelset(&mut blocked_mask, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked_mask, &mut original_mask);
            Self { blocked_mask, original_mask, sigchld_handler: libc::signal(libc::SIGCHLD, libc::SIG_DFL) }
        }
    }

    /// Unblocks SIGCHLD in this thread and the threads it spawns, because waiting for a child with a timeout requires
    /// it.
    pub fn unblock_sigchld(mut self) -> Self {
        // SAFETY: the set is plain data.
        unsafe {
            libc::sigdelset(&mut self.blocked_mask, libc::SIGCHLD);
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.blocked_mask, null_mut());
        }
        self
    }

    pub fn wait(&self) -> c_int {
        let mut signal = 0;
        // SAFETY: both pointers are to live values.
        unsafe { libc::sigwait(&self.blocked_mask, &mut signal) };
        signal
    }

    /// Returns a descriptor that is readable while a blocked signal is pending.
    pub fn create_signalfd(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is live, and nothing else owns the new descriptor.
        unsafe {
            check_errno(libc::signalfd(-1, &self.blocked_mask, libc::SFD_CLOEXEC)).map(|fd| OwnedFd::from_raw_fd(fd))
        }
    }

    /// Makes `command` start with the original signal mask and SIGCHLD handler.
    pub fn restore_for_command(self, command: &mut Command) -> &mut Command {
        // SAFETY: both calls are allowed between fork and exec, and the handler is SIG_DFL or SIG_IGN.
        unsafe {
            command.pre_exec(move || {
                if WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed) {
                    libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                }
                libc::signal(libc::SIGCHLD, self.sigchld_handler);
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.original_mask, null_mut());
                Ok(())
            })
        }
    }
}

/// Sends `signal` to `pid`, which must be an unreaped child so that the PID cannot have been reused.
pub fn send_signal(pid: u32, signal: c_int) {
    // SAFETY: takes no pointers.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Returns whether `pid` exists. Much cheaper than a /proc lookup.
pub fn process_exists(pid: u32) -> bool {
    // SAFETY: takes no pointers.
    unsafe { libc::getpgid(pid as libc::pid_t) >= 0 }
}

/// The CPU-time clock of a process, with nanosecond resolution and summed over its threads.
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub fn from_pid(pid: u32) -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the pointer is to a live value.
        (unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } == 0).then_some(Self(clock))
    }

    pub fn now(&self) -> Option<Duration> {
        // SAFETY: `timespec` is plain data, and the pointer is to a live value.
        unsafe {
            let mut time = zeroed();
            (libc::clock_gettime(self.0, &mut time) == 0)
                .then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
        }
    }
}

/// Terminates this process with `signal`. Core dumps are disabled, so the command's core file is not overwritten.
pub fn terminate_with_signal(signal: c_int) -> ! {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: the set is plain data.
    unsafe {
        let mut signal_set = zeroed();
        libc::sigemptyset(&mut signal_set);
        libc::sigaddset(&mut signal_set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set, null_mut());
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

pub struct WaitResult {
    pub pid: u32,
    pub status: c_int,
    /// The peak RSS of the process or of any reaped descendant.
    pub max_rss_bytes: u64,
}

/// Reaps one exited child, if any, without blocking.
pub fn reap_child() -> Option<WaitResult> {
    wait4(-1, libc::WNOHANG)
}

/// Waits for `pid` to exit or, if it is traced, to stop.
pub fn wait_for_pid(pid: u32) -> Option<WaitResult> {
    wait4(pid as libc::pid_t, libc::__WALL)
}

fn wait4(pid: libc::pid_t, options: c_int) -> Option<WaitResult> {
    // SAFETY: `rusage` is plain data, and both pointers are to live values.
    unsafe {
        let (mut status, mut usage) = (0, zeroed::<libc::rusage>());
        let pid = libc::wait4(pid, &mut status, options, &mut usage);
        (pid > 0).then(|| WaitResult {
            pid: pid as u32,
            status,
            max_rss_bytes: (usage.ru_maxrss as u64).saturating_mul(1024),
        })
    }
}

/// A traced process, which stops on exit, exec or signal delivery. Dropping this value detaches from it.
pub struct Tracee(libc::pid_t);

impl Tracee {
    pub fn seize(pid: u32) -> io::Result<Self> {
        let options = (libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACEEXEC) as usize;
        // SAFETY: this request takes no pointers.
        check_errno(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid as libc::pid_t, 0usize, options) })?;
        Ok(Self(pid as libc::pid_t))
    }

    pub fn resume(&self, signal: c_int) {
        // SAFETY: this request takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_CONT, self.0, 0usize, signal as usize) };
    }

    /// Leaves the tracee stopped until it receives SIGCONT.
    pub fn resume_in_group_stop(&self) {
        // SAFETY: this request takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_LISTEN, self.0, 0usize, 0usize) };
    }

    /// Returns the wait status of a tracee that is stopped at `PTRACE_EVENT_EXIT`.
    pub fn get_exit_status(&self) -> Option<c_int> {
        let mut status: libc::c_ulong = 0;
        // SAFETY: the kernel writes one unsigned long.
        check_errno(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, self.0, 0usize, &raw mut status) }).ok()?;
        Some(status as c_int)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // SAFETY: this request takes no pointers.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, 0usize) };
    }
}

/// Returns the used and total VRAM of `device`, using the NVML function available in drivers before 510.
pub fn get_legacy_memory_info(device: &Device) -> Option<(u64, u64)> {
    let function = device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    // SAFETY: the handle is live, and the result is plain data of the type that the call fills.
    unsafe {
        let mut memory = zeroed();
        (function(device.handle(), &mut memory) == 0).then_some((memory.used, memory.total))
    }
}

/// Returns `None` unless `device` is a MIG instance.
pub fn get_gpu_instance_id(device: &Device) -> Option<u32> {
    let function = device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle is live, and the pointer is to a live value.
    (unsafe { function(device.handle(), &mut id) } == 0).then_some(id)
}
