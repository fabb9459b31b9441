//! `memprofile report --json`, read as any user's program would.

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Report(pub Value);

impl std::ops::Deref for Report {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Report {
    /// Of a JSON pointer without its first slash.
    pub fn mib_or_none(&self, path: &str) -> Option<f64> {
        Some(self.pointer(&format!("/{path}"))?.as_f64()? / f64::from(1 << 20))
    }

    #[track_caller]
    pub fn mib(&self, path: &str) -> f64 {
        self.mib_or_none(path).unwrap_or_else(|| panic!("no size at {path}"))
    }

    #[track_caller]
    pub fn peak(&self) -> f64 {
        self.mib("peak_bytes")
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        self.pointer(&format!("/{path}"))
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("no text at {path}"))
    }

    #[track_caller]
    pub fn each(&self, path: &str) -> Vec<Report> {
        let items = self.pointer(&format!("/{path}")).and_then(Value::as_array);
        items.unwrap_or_else(|| panic!("no list at {path}")).iter().cloned().map(Report).collect()
    }

    #[track_caller]
    pub fn step(&self, id: &str) -> Report {
        self.each("steps")
            .into_iter()
            .find(|step| step["step"] == id)
            .unwrap_or_else(|| panic!("no step {id}"))
    }

    /// The only kill.
    #[track_caller]
    pub fn kill(&self) -> Report {
        assert_eq!(self["oom_kills"], 1);
        self.each("oom_events").remove(0)
    }

    pub fn bounds_hold(&self, truth: f64) -> bool {
        let slack = tolerance(truth);
        self.mib("peak_low_bytes") <= truth + slack
            && self.mib_or_none("peak_high_bytes").is_none_or(|high| high >= truth - slack)
    }
}

fn tolerance(truth: f64) -> f64 {
    (truth * 0.05).max(5.0)
}

pub fn is_near(measured: f64, truth: f64) -> bool {
    (measured - truth).abs() <= tolerance(truth)
}

#[track_caller]
pub fn assert_near(measured: f64, truth: f64) {
    assert!(is_near(measured, truth), "{measured:.1} MiB is not {truth}");
}
