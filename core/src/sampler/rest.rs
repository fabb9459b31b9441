//! Many processes that all sleep are asked in turns whether they ran, for as long as the node's memory stands still.

use crate::kernel::node::ProcessMemory;
use crate::units::Bytes;

/// Asking fewer costs less than reading the node's counter.
const FEWEST_FOR_TURNS: usize = 16;
const TURNS: usize = 4;
const MOVEMENT: Bytes = Bytes::mib(2);

/// Every `stride`th process, from `first` on.
#[derive(Debug, PartialEq)]
pub struct Turn {
    pub first: usize,
    pub stride: usize,
}

pub struct Rest {
    node: Box<dyn Fn() -> Option<Bytes> + Send>,
    /// The node's figure when all were last asked.
    level: Option<Bytes>,
    turn: usize,
}

impl Rest {
    pub fn new() -> Self {
        let counter = ProcessMemory::open();
        Self { node: Box::new(move || counter.as_ref()?.read()), level: None, turn: 0 }
    }

    /// To be called when some process ran.
    pub fn interrupt(&mut self) {
        self.level = None;
    }

    pub fn next_turn(&mut self, processes: usize) -> Turn {
        let now = (processes >= FEWEST_FOR_TURNS).then(&self.node).flatten();
        if now.zip(self.level).is_some_and(|(now, level)| now.distance(level) < MOVEMENT) {
            self.turn = (self.turn + 1) % TURNS;
            return Turn { first: self.turn, stride: TURNS };
        }
        self.level = now;
        Turn { first: 0, stride: 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    #[test]
    fn each_has_its_turn_and_all_are_asked_once_memory_has_crept_or_one_ran() {
        let levels = Mutex::new(vec![100, 100, 100, 100, 101, 102, 102, 102].into_iter());
        let node = Box::new(move || levels.lock().unwrap().next().map(Bytes::mib));
        let mut rest = Rest { node, level: None, turn: 0 };
        let turns: Vec<_> =
            (0..7).map(|_| rest.next_turn(64)).map(|turn| (turn.first, turn.stride)).collect();
        assert_eq!(turns, [(0, 1), (1, 4), (2, 4), (3, 4), (0, 4), (0, 1), (1, 4)]);
        rest.interrupt();
        assert_eq!(rest.next_turn(64), Turn { first: 0, stride: 1 });
    }
}
