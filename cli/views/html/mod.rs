use memprofile_core::summary::{Comparison, JobReport};
pub fn job(_: &JobReport) -> anyhow::Result<String> {
    anyhow::bail!("not built yet")
}
pub fn comparison(_: &Comparison) -> anyhow::Result<String> {
    anyhow::bail!("not built yet")
}
