//! Which number tells a parallel step's processes apart.

use super::{JobReport, NodeReport, NodeSummary};
use memprofile_core::records::{Header, OomEvent, Process};
use memprofile_core::units::Pid;

#[derive(Clone, Copy, PartialEq)]
pub enum Ranks {
    /// mpirun's, whose ranks are all in one of Slurm's tasks.
    OfLauncher,
    OfSlurm,
    None,
}

impl Ranks {
    pub fn of(header: &Header, processes: &[Process]) -> Self {
        let is_spread = header.step_nodes > 1;
        let has = |number: fn(&Process) -> Option<u32>| {
            processes.iter().filter_map(number).any(|number| is_spread || number > 0)
        };
        // srun gives both numbers, and the task's is known of small processes too.
        let differ = processes.iter().any(|it| it.rank.is_some() && it.rank != it.task);
        match differ && has(|it| it.rank) {
            true => Self::OfLauncher,
            false if has(|it| it.task) => Self::OfSlurm,
            false => Self::None,
        }
    }

    pub fn of_process(self, process: &Process) -> Option<u32> {
        self.choose(process.rank, process.task)
    }

    fn choose(self, rank: Option<u32>, task: Option<u32>) -> Option<u32> {
        match self {
            Self::OfLauncher => rank,
            Self::OfSlurm => task,
            Self::None => None,
        }
    }
}

impl NodeSummary {
    pub fn ranks(&self) -> Ranks {
        Ranks::of(&self.header, &self.processes)
    }

    /// Known of the largest processes.
    pub fn rank_of(&self, pid: Pid) -> Option<u32> {
        self.ranks().of_process(self.process(pid)?)
    }
}

impl JobReport {
    pub fn part_of(&self, kill: &OomEvent) -> Option<&NodeReport> {
        self.parts().find(|part| part.node == kill.node && part.details.header.step == kill.step)
    }

    pub fn rank_of_victim(&self, kill: &OomEvent) -> Option<u32> {
        let details = &self.part_of(kill)?.details;
        details.ranks().choose(kill.rank, kill.task).or_else(|| details.rank_of(kill.pid?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(numbers: &[(u32, Option<u32>)]) -> Vec<Option<u32>> {
        let processes: Vec<Process> = numbers
            .iter()
            .map(|&(task, rank)| Process { task: Some(task), rank, ..Process::default() })
            .collect();
        processes.iter().map(|it| Ranks::of(&Header::default(), &processes).of_process(it)).collect()
    }

    #[test]
    fn a_rank_is_the_launchers_or_else_slurms_and_a_lone_task_has_none() {
        assert_eq!(ranks(&[(0, None), (0, Some(0)), (0, Some(1))]), [None, Some(0), Some(1)]);
        assert_eq!(ranks(&[(0, Some(0)), (1, None)]), [Some(0), Some(1)]);
        assert_eq!(ranks(&[(0, Some(0)), (0, None)]), [None, None]);
    }
}
