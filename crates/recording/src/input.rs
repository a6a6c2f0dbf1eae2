//! A file, a pipe or a live session, and the reader that its format needs.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread;

use calltree::escape;
use tracefile::{Kind, Source};

use crate::{Info, ReadError, ReadObserver, ReadProblem, ReadWarning, Recording, TraceDat};

/// Few and large transfers keep the reader from adding context switches to what it reads.
const LIVE_PIPE_BYTES: usize = 1 << 20;

/// Something to read, of any format. See [`info`](Self::info), [`profile`](Self::profile) and
/// [`timeline`](Self::timeline), or take its [`contents`](Self::contents) sample by sample.
pub struct Input {
    pub(crate) name: String,
    pub(crate) source: Source,
    /// Whether it is being recorded for this reader alone, and so cannot be read again.
    pub(crate) is_live: bool,
}

/// An open recording.
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Contents {
    PerfData(Recording),
    TraceDat(TraceDat),
}

impl Input {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let name = Self::name_of(path);
        let source = Source::open(path).map_err(|error| ReadError::new(&name, error))?;
        Ok(Self::new(name, source))
    }

    /// `name` stands for it in errors, warnings and titles.
    pub fn new(name: String, source: Source) -> Self {
        Self {
            name,
            source,
            is_live: false,
        }
    }

    /// What an input at `path` is called. It is safe to print.
    pub fn name_of(path: &Path) -> String {
        match path == Path::new("-") {
            true => "standard input".into(),
            false => escape(&path.to_string_lossy()).into(),
        }
    }

    /// Reads a session while it is recorded, without a file.
    ///
    /// `record` runs on this thread, and writes a perf.data stream, as a recorder does for its
    /// `Destination::Stream`. `read` runs on another, and gets the same samples and names that a
    /// file would give, about a fifth of a second late. If it returns early, `record`'s writes fail.
    pub fn live<Recorded, Read: Send>(
        record: impl FnOnce(&mut dyn Write) -> Recorded,
        read: impl FnOnce(Self) -> Result<Read, ReadError> + Send,
    ) -> io::Result<(Recorded, Result<Read, ReadError>)> {
        let (reader, writer) = io::pipe()?;
        // A smaller pipe is only slower.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, LIVE_PIPE_BYTES);
        let read = move || {
            let name = "the recording".to_owned();
            let source = Source::new(OwnedFd::from(reader).into());
            let source = source.map_err(|error| ReadError::new(&name, error))?;
            read(Self {
                name,
                source,
                is_live: true,
            })
        };
        thread::scope(|scope| {
            let mut writer = writer;
            let reading = thread::Builder::new()
                .name("perfwhen-live".into())
                .spawn_scoped(scope, read)?;
            let recorded = record(&mut writer);
            drop(writer);
            let read = reading.join();
            Ok((
                recorded,
                read.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            ))
        })
    }

    /// Reads the header of a perf.data or a trace.dat. Names will be found as `symbols` says.
    pub fn contents(self, symbols: ksym::Options) -> Result<Contents, ReadError> {
        match self.source.kind() {
            Kind::TraceDat => TraceDat::open(self, symbols).map(Contents::TraceDat),
            _ => self.perf_data(symbols).map(Contents::PerfData),
        }
    }

    /// Reads the header of a perf.data, and refuses anything else.
    pub fn perf_data(self, symbols: ksym::Options) -> Result<Recording, ReadError> {
        let opened = Recording::open(self.source, symbols);
        let mut recording = opened.map_err(|error| ReadError::new(&self.name, error))?;
        recording.name = self.name;
        Ok(recording)
    }

    /// Reads a recording to its end, and counts.
    pub fn info(self, observer: &mut dyn ReadObserver) -> Result<Info, ReadError> {
        let name = self.name.clone();
        let info = match self.contents(ksym::Options::default())? {
            Contents::PerfData(recording) => recording.info(),
            Contents::TraceDat(recording) => recording.info(),
        };
        let info = info.map_err(|error| ReadError::new(&name, ReadProblem::File(error)))?;
        if !info.is_complete {
            observer.warn(ReadWarning::Incomplete(name));
        }
        Ok(info)
    }

    /// Its name without the folder.
    pub(crate) fn title(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

/// Frees `value` on a thread that nobody waits for. A large program has millions of names.
pub fn drop_in_background(value: impl Send + 'static) {
    drop(thread::Builder::new().spawn(move || drop(value)));
}
