//! The few messages of Perfetto's trace format that the export uses.

use prost::Message;

#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = "1")]
    pub packet: Option<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "1")]
    pub ftrace_events: Option<Bundle>,
    #[prost(message, optional, tag = "2")]
    pub process_tree: Option<ProcessTree>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct Bundle {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(message, repeated, tag = "2")]
    pub event: Vec<FtraceEvent>,
}

#[derive(Message)]
pub struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    pub timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    pub pid: u32,
    #[prost(oneof = "Body", tags = "4, 20, 240, 327")]
    pub body: Option<Body>,
}

#[derive(prost::Oneof)]
pub enum Body {
    #[prost(message, tag = "4")]
    Switch(Switch),
    #[prost(message, tag = "20")]
    Waking(Subject),
    #[prost(message, tag = "240")]
    ProcessFree(Subject),
    #[prost(message, tag = "327")]
    Generic(Generic),
}

#[derive(Message)]
pub struct Switch {
    #[prost(string, tag = "1")]
    pub prev_comm: String,
    #[prost(uint32, required, tag = "2")]
    pub prev_pid: u32,
    #[prost(int64, required, tag = "4")]
    pub prev_state: i64,
    #[prost(string, tag = "5")]
    pub next_comm: String,
    #[prost(uint32, required, tag = "6")]
    pub next_pid: u32,
}

#[derive(Message)]
pub struct Subject {
    #[prost(string, tag = "1")]
    pub comm: String,
    #[prost(uint32, required, tag = "2")]
    pub pid: u32,
}

#[derive(Message)]
pub struct Generic {
    #[prost(string, tag = "1")]
    pub event_name: String,
    #[prost(message, repeated, tag = "2")]
    pub field: Vec<Field>,
}

#[derive(Message)]
pub struct Field {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub str_value: String,
}

#[derive(Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = "1")]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = "2")]
    pub threads: Vec<Thread>,
}

#[derive(Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "3")]
    pub cmdline: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub tgid: u32,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint32, tag = "9")]
    pub kind: u32,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(string, tag = "23")]
    pub name: String,
}

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
