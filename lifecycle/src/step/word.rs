//! How a step tells its script's recorder that memory has run out, without the filesystem.
//!
//! On the script's node there is a socket. From another node, the word goes into the job's comment, which that recorder
//! reads at its end. Only then does the script get its SIGTERM, so no trap can exit 0 with nobody knowing why.

use super::Life;
use crate::timer::Timer;
use memprofile_core::records::layout::Marker;
use memprofile_core::requests::{Request, Word};
use memprofile_core::time::Time;
use memprofile_core::units::StepId;
use memprofile_slurm::word;
use std::rc::Rc;

enum Lodging {
    Done,
    /// Another step has ended the attempt, or it is over.
    Needless,
    Failed,
}

impl Life {
    /// The step is held until its word has arrived, or srun would return and the script go on to its next line.
    pub(super) fn send_word(self: &Rc<Self>, word: Word) {
        if self.info.header.step == StepId::Batch {
            return self.hear(word);
        }
        if word.ends_the_attempt() && self.is_terminating.replace(true) {
            return;
        }
        self.hold();
        self.has_sent_word.set(true);
        let life = self.clone();
        self.start_errand(async move { life.deliver(word).await });
    }

    pub(super) async fn tell_the_script(&self, request: Request) -> bool {
        let Some(socket) = self.info.script_socket.clone() else { return false };
        self.world
            .node(self.world.now() + Timer::Socket, move |node| node.tell(&socket, &request))
            .await
            .is_ok()
    }

    async fn deliver(&self, word: Word) {
        // The recorder that this one replaces may have died between its marker and its signal.
        let may_yield = word.ends_the_attempt() && !self.place.is_replacement;
        if may_yield && self.win(Marker::Ending).await == Some(false) {
            return;
        }
        if self.tell_the_script(Request::Word(word)).await {
            return;
        }
        let patience = self.world.now() + Timer::Retry;
        let signal = match self.lodge(word, may_yield, patience).await {
            _ if !word.ends_the_attempt() => return,
            Lodging::Needless => return,
            Lodging::Done => libc::SIGTERM,
            // As under `abort`: a script that is killed cannot pass for a success.
            Lodging::Failed => libc::SIGKILL,
        };
        loop {
            let job = self.info.header.job.clone();
            let deadline = self.world.now() + Timer::FirstCall;
            match self.world.slurm(deadline, move |slurm| slurm.signal(&job, StepId::Batch, signal)).await {
                Err(why) if why.may_pass() && self.world.now() < patience => {
                    self.world.pause_after(&why).await
                }
                _ => return,
            }
            if !self.look_at_the_job(patience).await.is_ok_and(|record| record.still_runs(word.attempt)) {
                return;
            }
        }
    }

    async fn lodge(&self, word: Word, mut may_yield: bool, patience: Time) -> Lodging {
        loop {
            let Ok(record) = self.look_at_the_job(patience).await else { return Lodging::Failed };
            let is_ended =
                word::take(&record.comment, word.attempt).1.is_some_and(|it| it.ends_the_attempt());
            if !record.still_runs(word.attempt) || is_ended && may_yield {
                return Lodging::Needless;
            }
            if is_ended {
                return Lodging::Done;
            }
            let (id, comment) = (record.exact_id, word::put(&record.comment, word));
            let deadline = self.world.now() + Timer::FirstCall;
            match self.world.slurm(deadline, move |slurm| slurm.set_comment(&id, &comment)).await {
                Ok(()) => return Lodging::Done,
                Err(why) if why.may_pass() && self.world.now() < patience => {
                    self.world.pause_after(&why).await
                }
                Err(_) => return Lodging::Failed,
            }
            // The word that the next look finds may be our own.
            may_yield = false;
        }
    }
}
