//! Which of a recording's events get an interpreter's frames.

use std::sync::Arc;

use interpreter::Interpreters;
use perfring::{AttrFlags, SampleType};
use session::{FrameCopier, SampleSource};

use super::RecordOptions;
use super::plan::{Plan, Role, Stream};

/// `None` if the recording takes no such frames, or may not.
pub(super) fn interpreters(options: &RecordOptions) -> Option<Arc<Interpreters>> {
    // A kept copy of the stack has no call chain to put them in.
    let is_wanted = options.call_graph.has_interpreter() && !options.keep_stacks;
    is_wanted.then(session::interpreters)?
}

pub(super) fn copier(plan: &Plan) -> Option<FrameCopier> {
    let interpreters = plan.interpreters.clone()?;
    let sources = Vec::from_iter(plan.streams.iter().filter_map(source));
    Some(FrameCopier::new(interpreters, &sources))
}

/// What makes `stream` take samples, if those have user stacks.
pub(super) fn source(stream: &Stream) -> Option<SampleSource> {
    let fields = stream.sampling.sample_type;
    let excludes_user = stream
        .sampling
        .flags
        .contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
    let has_stacks = fields.contains(SampleType::STACK_USER)
        || fields.contains(SampleType::CALLCHAIN) && !excludes_user;
    // The program that reports a wait adds the frames itself.
    let is_report = matches!(stream.role, Role::WaitReports(_));
    (has_stacks && !is_report).then(|| SampleSource::of(&stream.event))
}
