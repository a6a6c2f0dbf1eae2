//! Which of a recording's events get an interpreter's frames.

use perfring::{AttrFlags, SampleType};
use session::{FrameCopier, SampleSource};

use super::RecordOptions;
use super::plan::{Plan, Stream};

/// `None` if the recording takes no such frames, or may not.
pub(super) fn copier(plan: &Plan, options: &RecordOptions) -> Option<FrameCopier> {
    // A kept copy of the stack has no call chain to put them in.
    let is_wanted = options.call_graph.has_interpreter() && !options.keep_stacks;
    let interpreters = is_wanted.then(session::interpreters)??;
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
    has_stacks.then(|| SampleSource::of(&stream.event))
}
