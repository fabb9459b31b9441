//! Which of a driver's devices the step was given. Slurm, CUDA and the driver each number them in their own way, so
//! where the numbers could mean two things, none is taken for given. One that the step uses is found in any case.

use super::driver::Identity;
use memprofile_core::gpu_grant::{GpuGrant, is_uuid};

/// Indices into `devices`.
pub fn among(devices: &[&Identity], grant: &GpuGrant) -> Vec<usize> {
    let visible = grant.visible.as_deref().unwrap_or_default();
    let mut named = visible.iter().filter(|entry| is_uuid(entry)).peekable();
    if named.peek().is_some() {
        // CUDA takes any beginning of a UUID.
        return named.filter_map(|uuid| devices.iter().position(|it| it.uuid.starts_with(uuid))).collect();
    }
    // A device cgroup may have hidden the others.
    if devices.len() == grant.count as usize {
        return (0..devices.len()).collect();
    }
    // Slurm follows the bus where it detects GPUs itself, and else their files. CUDA puts the fastest first.
    let is_one_order =
        devices.iter().all(|it| it.index.is_some()) && devices.iter().filter_map(|it| it.minor).is_sorted();
    let are_alike = devices.windows(2).all(|pair| pair[0].name == pair[1].name);
    let numbers: Vec<usize> = match &grant.slurm_numbers[..] {
        [] if are_alike && !grant.is_in_job => {
            visible.iter().filter_map(|entry| entry.parse().ok()).collect()
        }
        numbers => numbers.to_vec(),
    };
    let place = |number: usize| devices.iter().position(|it| is_one_order && it.index == Some(number));
    numbers.into_iter().map(place).collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(minors: &[u32], slurm_numbers: &[usize], visible: &str) -> Vec<usize> {
        let device = |(index, minor): (usize, &u32)| Identity {
            uuid: format!("GPU-{index}abc"),
            index: Some(index),
            minor: Some(*minor),
            ..Identity::default()
        };
        let devices: Vec<Identity> = minors.iter().enumerate().map(device).collect();
        let grant = GpuGrant {
            count: slurm_numbers.len() as u32,
            slurm_numbers: slurm_numbers.into(),
            visible: Some(visible.split(',').map(str::to_owned).collect()),
            is_in_job: !slurm_numbers.is_empty(),
            library_path: None,
        };
        among(&Vec::from_iter(&devices), &grant)
    }

    #[test]
    fn from_outside_a_device_cgroup_slurms_numbers_count_and_not_cudas() {
        assert_eq!(given(&[0, 1, 2, 3], &[2, 3], "0,1"), [2, 3]);
    }

    #[test]
    fn from_inside_one_all_that_can_be_seen_were_given() {
        assert_eq!(given(&[3, 2], &[2, 3], "0,1"), [0, 1]);
    }

    #[test]
    fn a_uuid_decides_and_outside_slurm_cudas_number_does() {
        assert_eq!(given(&[1, 0, 2], &[0], "GPU-2a"), [2]);
        assert_eq!(given(&[0, 1, 2], &[], "1"), [1]);
    }

    #[test]
    fn numbers_that_could_mean_other_devices_give_none() {
        assert_eq!(given(&[1, 0, 3, 2], &[0], "0"), [0; 0]);
        assert_eq!(given(&[0, 1, 2], &[2, 7], "0,1"), [0; 0]);
    }
}
