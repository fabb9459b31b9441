//! What the sampler would tell the recorder in a month at 1 s, with a new process every ten seconds.

use anyhow::Result;
use memprofile_core::destination::Destination;
use memprofile_core::records::{FORMAT, Header, Process, Row, json_line};
use memprofile_core::sampler::Message;
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::{Bytes, Pid, unix_now};
use std::io::{BufWriter, Write};
use std::path::Path;

const SECONDS: u64 = 30 * 86_400;

pub fn print(dir: &Path) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut send = |message: Message| out.write_all(&json_line(&message));
    let header = Header {
        format: FORMAT,
        node: "n".into(),
        started: unix_now(),
        interval_seconds: 1.0,
        ..Header::default()
    };
    send(Message::Start(Box::new(StepInfo { header, ..StepInfo::default() })))?;
    send(Message::Destination(Destination::new(dir, "1", 1, None)))?;
    for second in 1..=SECONDS {
        // No real process has such a pid.
        let (t, pid, bytes) =
            (second as f64, Pid(5_000_000 + second as i32 / 10), Bytes::mib(100 + second % 977));
        send(Message::Row(Box::new(Row { t, bytes, top: vec![(pid, bytes); 5], ..Row::default() })))?;
        if [0, 9].contains(&(second % 10)) {
            let (began, ended_t) = ((second / 10 * 10) as f64, (second % 10 == 9).then_some(t));
            let process = Process { pid, t: began, ended_t, peak_bytes: bytes, ..Process::default() };
            send(Message::Process { process, start_ticks: 1, is_new_program: ended_t.is_none() })?;
        }
    }
    Ok(out.flush()?)
}
