//! The report's notes on why it has fewer lines than it could.

use std::fs;

pub fn memory_is_denied() -> String {
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
        "" | "0" => "No Python stacks: this node does not let a user read their own processes' memory.".into(),
        "1" => "No Python stacks: Yama forbids reading them here (kernel.yama.ptrace_scope=1). Use `srun memprofile run -- \
                COMMAND`, or ask your admins for bypass_yama=on in plugstack.conf."
            .into(),
        "2" => "No Python stacks: Yama forbids reading them here (kernel.yama.ptrace_scope=2). Your admins can allow it \
                with bypass_yama=on in plugstack.conf."
            .into(),
        scope => format!("No Python stacks: Yama forbids reading them here (kernel.yama.ptrace_scope={scope})."),
    }
}

pub fn unknown_python() -> String {
    "No Python stacks for an interpreter that is not one of CPython 3.6 to 3.14.".into()
}

pub fn no_faults(why: &str) -> String {
    format!("Page faults could not be sampled ({why}). Compiled code has no lines, and Python's were polled.")
}

pub fn failed() -> String {
    "The attribution to code stopped early, so its lines may be those of an earlier high.".into()
}
