//! Prints the table of `docs/accuracy.md`: memprofile beside sacct and GNU time, on the same run of each case.

use memprofile_cluster::cases::{self, CASES, Case};
use memprofile_cluster::{Report, configuration, has_cgroups, is_near, until};

/// The peak in MiB by each tool, with memprofile's bounds.
type Row = (Vec<f64>, String);

fn bounds(report: &Report) -> String {
    let high = report.mib_or_none("peak_high_bytes").map_or("none".to_owned(), |high| format!("{high:.0}"));
    format!("{:.0} to {high}", report.mib("peak_low_bytes"))
}

fn in_a_job(case: &Case) -> Row {
    let home = case.home();
    let job = home.batch("--mem=1G", "/usr/bin/time -f %M -o time bash case.sh");
    job.sacct("state");
    let sacct = until("sacct", || {
        let size = home.out(&format!("sacct -nP --units=K -j {}.batch -o maxrss", job.id));
        size.trim_end_matches('K').parse::<f64>().ok()
    });
    let (report, time) = (job.report(), home.read("time").trim().parse::<f64>().unwrap());
    drop(home);
    (vec![report.peak(), case.unsampled().peak(), sacct / 1024.0, time / 1024.0], bounds(&report))
}

fn without_slurm(case: &Case) -> Row {
    let home = case.home();
    home.sh("memprofile run -- /usr/bin/time -f %M -o time bash case.sh").ok();
    let report = home.report("");
    (vec![report.peak(), home.read("time").trim().parse::<f64>().unwrap() / 1024.0], bounds(&report))
}

fn main() {
    let (tools, rows): (&[&str], Vec<(&Case, Row)>) = match has_cgroups() {
        true => (&["memprofile", "memprofile, no sample", "sacct", "GNU time"], cases::each(in_a_job)),
        false => {
            (&["memprofile run", "GNU time"], CASES.iter().map(|case| (case, without_slurm(case))).collect())
        }
    };
    println!("\n| {} | Right | {} | memprofile's bounds |", configuration(), tools.join(" | "));
    println!("| --- |{}", " ---: |".repeat(tools.len() + 2));
    for (case, (peaks, bounds)) in &rows {
        let cell = |peak: &f64| {
            if is_near(*peak, case.mib) { format!("{peak:.0}") } else { format!("**{peak:.0}**") }
        };
        println!(
            "| {} | {} | {} | {bounds} |",
            case.name,
            case.mib,
            peaks.iter().map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    let score = |tool: usize| {
        rows.iter().filter(|(case, (peaks, _))| is_near(peaks[tool], case.mib)).count().to_string()
    };
    println!(
        "| Right of {} | | {} | |",
        rows.len(),
        (0..tools.len()).map(score).collect::<Vec<_>>().join(" | ")
    );
}
