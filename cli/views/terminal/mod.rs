use memprofile_core::summary::{Comparison, JobReport};
#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    pub unicode: bool,
}
impl Look {
    pub const PLAIN: Self = Self { colour: false, unicode: false };
    pub fn of_stdout() -> Self {
        Self::PLAIN
    }
}
pub fn job(job: &JobReport, _: Look) -> String {
    job.job.clone()
}
pub fn comparison(_: &Comparison, _: Look) -> String {
    String::new()
}
