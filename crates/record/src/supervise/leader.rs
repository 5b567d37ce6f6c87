//! The recorder on the node where `jobsize record` was invoked. It writes the journals and the summary.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use jobsize_core::job_id::TaskId;

use crate::allocation::{Allocation, NodeAllocation};
use crate::format::{self, JobMetadata, Line, Node, Outcome, VERSION};
use crate::journal_writer::JournalWriter;
use crate::outcome::{self, ExitInfo};
use crate::plan::{Host, Plan};
use crate::sample::PriorUsage;
use crate::sample::commands::ScriptCommands;
use crate::sample::observer::Observations;
use crate::session::{Event, FINAL_WRITE_TIMEOUT, Session};
use crate::sys::{self, Signals};
use crate::writer::Target;
use crate::{nodes, recording_directory};

/// Maximum wait at exit for other nodes and for the scheduler query.
const PENDING_EVENT_TIMEOUT: Duration = Duration::from_secs(4);

struct Leader<'a, H> {
    plan: &'a Plan,
    host: Arc<H>,
    session: Session,
    /// The other components of a heterogeneous job, each recorded as a separate job.
    components: Vec<(&'a Allocation, JournalWriter)>,
    exit_info: ExitInfo,
    /// The number of background threads that will still send events.
    active_thread_count: usize,
}

pub fn run_leader(
    plan: &Plan,
    supervisor_pid: u32,
    signals: Signals,
    host: impl Host,
    events: Sender<Event>,
    receiver: &Receiver<Event>,
) {
    let host = Arc::new(host);
    let get_output_target = |index| {
        Some(Target::Output(
            recording_directory::get_component_output_path(plan.options.output.as_ref()?, index),
            host.clone(),
        ))
    };
    let own_output = get_output_target(plan.allocation.as_ref().map_or(0, |job| job.component_index));
    let writer = open_journal_writer(&plan.metadata, [plan.journal_path.clone().map(Target::Journal), own_output]);
    let session = Session::new(plan, Some(supervisor_pid), writer);
    let components = plan.allocation.iter().flat_map(|job| &job.other_components).map(|component| {
        let metadata = JobMetadata { started: plan.metadata.started, ..component.metadata.clone() };
        let journal_path = plan
            .options
            .data_dir
            .as_ref()
            .map(|data_dir| recording_directory::generate_journal_path(data_dir, &metadata));
        (
            component,
            open_journal_writer(
                &metadata,
                [journal_path.map(Target::Journal), get_output_target(component.component_index)],
            ),
        )
    });
    let exit_info = ExitInfo { is_partial: plan.prior_usage == PriorUsage::Excluded, ..ExitInfo::default() };
    let mut leader = Leader {
        plan,
        host: Arc::clone(&host),
        session,
        components: components.collect(),
        exit_info,
        active_thread_count: 1,
    };
    leader.session.write_node_metadata(|node| apply_node_allocation(plan.allocation.as_ref(), node));
    let (observation_sender, observations) = channel();
    leader.collect_metadata(events.clone(), observations);
    let stop_senders = nodes::start_node_recorders(plan, signals, &events);
    leader.active_thread_count += stop_senders.len();
    let is_exit_blocked = leader.record_until_exit(receiver, observation_sender);
    drop(stop_senders);
    leader.session.take_final_sample();
    // The code that ends a recording would otherwise add to the pages of the code that began it.
    sys::release_code_pages();
    match is_exit_blocked {
        Some(is_exit_blocked) => leader.finish(receiver, is_exit_blocked),
        // Without an end line, readers treat the values as lower bounds.
        None => _ = leader.close_writers(),
    }
}

fn open_journal_writer(metadata: &JobMetadata, targets: [Option<Target>; 2]) -> JournalWriter {
    let mut writer = JournalWriter::new(targets.into_iter().flatten());
    writer.write_line(Line::JobsizeRecording(VERSION));
    writer.write_line(Line::Job(Box::new(metadata.clone())));
    writer
}

fn apply_node_allocation(job: Option<&Allocation>, node: &mut Node) {
    if let Some(NodeAllocation { cpus, memory, .. }) = job.and_then(|job| job.find_node(&node.host)) {
        (node.cpus, node.memory_limit) = (*cpus, node.memory_limit.or(*memory));
    }
}

impl<H: Host> Leader<'_, H> {
    fn iter_writers(&mut self) -> impl Iterator<Item = &mut JournalWriter> {
        [&mut self.session.journal_writer].into_iter().chain(self.components.iter_mut().map(|(_, writer)| writer))
    }

    /// Completes the metadata, and then adds each of `observations` to it. File systems and the scheduler may be slow,
    /// so this runs on a thread of its own.
    fn collect_metadata(&self, events: Sender<Event>, observations: Receiver<Observations>) {
        let (host, mut metadata, script) =
            (Arc::clone(&self.host), self.plan.metadata.clone(), self.plan.script.clone());
        let is_array = matches!(metadata.id.parse_task(), Some(TaskId::ArrayIndex(_)));
        let should_query = self.plan.allocation.as_ref().is_some_and(|job| !job.in_step && !is_array);
        crate::spawn_thread(move || {
            let send_update = |metadata: &JobMetadata, is_final| {
                let _ = events.send(Event::MetadataUpdated { metadata: Box::new(metadata.clone()), is_final });
            };
            // The script parser is as large as the rest of the recorder and runs once, so evict its code pages.
            let release_parser = || script.iter().for_each(|_| sys::release_code_pages());
            release_parser();
            host.read_script(&mut metadata, script.as_ref(), &|patterns| {
                let shell_pid = script.as_ref().map(|script| script.pid);
                let _ = events.send(Event::ScriptParsed(ScriptCommands { patterns, shell_pid }));
            });
            release_parser();
            send_update(&metadata, false);
            if should_query {
                host.query_scheduler(&mut metadata);
                release_parser();
                send_update(&metadata, false);
            }
            for observed in observations {
                host.add_observations(&mut metadata, &observed);
                send_update(&metadata, false);
            }
            send_update(&metadata, true);
        });
    }

    /// Records until the job ends. Returns whether its exit is blocked for the recorder, or `None` if the supervisor
    /// was killed.
    fn record_until_exit(&mut self, receiver: &Receiver<Event>, observations: Sender<Observations>) -> Option<bool> {
        loop {
            match self.session.wait_for_event(receiver) {
                Event::JobEnded { status, is_exit_blocked } => {
                    (self.exit_info.has_exited, self.exit_info.wait_status) = (true, status);
                    return Some(is_exit_blocked);
                }
                Event::Stop => return None,
                Event::ProcessExited(max_rss_bytes) => self.session.add_exited_process(max_rss_bytes),
                Event::ProcessesObserved(observed) => _ = observations.send(observed),
                Event::Saved => self.components.iter_mut().for_each(|(_, writer)| writer.flush()),
                Event::SigtermReceived => {
                    self.exit_info.received_sigterm = true;
                    self.session.start_grace_period();
                    self.write_outcome(true);
                }
                event => self.handle_event(event),
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::MetadataUpdated { metadata, is_final } => {
                self.active_thread_count -= usize::from(is_final);
                if *metadata != self.session.journal_writer.journal.metadata {
                    self.update_metadata(metadata);
                }
            }
            Event::LineRelayed(line) => self.relay_line(line),
            Event::ScriptParsed(script) => self.session.command_tracker.set_script(script),
            Event::NodesDone => self.active_thread_count -= 1,
            _ => {}
        }
    }

    fn update_metadata(&mut self, metadata: Box<JobMetadata>) {
        for (component, writer) in &mut self.components {
            let mut component_metadata = JobMetadata {
                started: metadata.started,
                submission: metadata.submission.clone(),
                ..component.metadata.clone()
            };
            component_metadata.requested.seconds = metadata.requested.seconds;
            writer.write_line(Line::Job(Box::new(component_metadata)));
        }
        self.session.journal_writer.write_line(Line::Job(metadata));
        self.iter_writers().for_each(JournalWriter::flush);
    }

    fn relay_line(&mut self, mut line: Line) {
        let contains_host = |job: &Allocation| line.get_host().is_some_and(|host| job.find_node(host).is_some());
        let (job, writer) = match self.components.iter_mut().find(|(component, _)| contains_host(component)) {
            Some((component, writer)) => (Some(*component), writer),
            None => (self.plan.allocation.as_ref(), &mut self.session.journal_writer),
        };
        if let Line::Node(node) = &mut line {
            apply_node_allocation(job, node);
        }
        writer.write_line(line);
        if self.exit_info.received_sigterm {
            writer.flush();
        }
    }

    fn finish(mut self, receiver: &Receiver<Event>, is_exit_blocked: bool) {
        // Unless the exit is blocked, the scheduler's SIGKILL can arrive at any time, so print a partial summary first.
        let may_be_killed = !is_exit_blocked && self.plan.allocation.is_some();
        if may_be_killed || self.active_thread_count > 0 {
            self.write_outcome(true);
        }
        if may_be_killed {
            self.print_summary(true);
        }
        let deadline = Instant::now() + PENDING_EVENT_TIMEOUT;
        while self.active_thread_count > 0
            && let Ok(event) = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.handle_event(event);
        }
        self.write_outcome(false);
        let errors = self.close_writers();
        if !may_be_killed {
            self.print_summary(errors.is_empty());
        }
        errors.iter().for_each(|error| self.host.warn(error));
    }

    /// Closes all writers, and returns an error message for each one that failed.
    fn close_writers(&mut self) -> Vec<String> {
        self.iter_writers().for_each(JournalWriter::close);
        let deadline = Instant::now() + FINAL_WRITE_TIMEOUT;
        self.iter_writers().flat_map(|writer| writer.wait_for_errors(deadline)).collect()
    }

    fn write_outcome(&mut self, is_provisional: bool) {
        let metadata = &self.session.journal_writer.journal.metadata;
        let log =
            self.plan.allocation.as_ref().and_then(|job| outcome::read_log_since(self.plan.log_start_offset, &job.id));
        self.exit_info.logged_state =
            log.and_then(|log| self.host.find_kill_state(&log)).or(self.exit_info.logged_state);
        self.exit_info.elapsed_seconds = crate::get_unix_time() - metadata.started.unwrap_or(self.plan.start_time.1);
        self.exit_info.time_limit = metadata.requested.seconds;
        let outcome = Outcome { is_provisional, ..self.exit_info.to_outcome() };
        self.session.journal_writer.write_line(Line::Outcome(outcome));
        self.components
            .iter_mut()
            .for_each(|(_, writer)| writer.write_line(Line::Outcome(outcome.to_component_outcome())));
        self.iter_writers().for_each(JournalWriter::flush);
    }

    fn print_summary(&mut self, is_saved: bool) {
        let mut journals: Vec<_> = self.iter_writers().map(|writer| writer.journal.clone()).collect();
        for journal in &mut journals {
            journal.outcome = journal.outcome.map(|outcome| Outcome { is_provisional: false, ..outcome });
            // If each node runs its own `srun jobsize record`, do not report the other nodes as missing.
            if self.plan.allocation.as_ref().is_some_and(|job| job.in_step) {
                journal.metadata.host_count = 1;
            }
        }
        for recording in format::merge_journals(journals).into_iter().flatten() {
            self.host.print_summary(&recording, is_saved);
        }
    }
}
