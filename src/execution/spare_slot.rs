//! Lends a free slot to a plan's preview, and takes the slot back when a plan or an apply needs it. The plan's run asks,
//! and the loop over the queue of runs decides.

use tokio::sync::{Notify, watch};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Loan {
    #[default]
    Unwanted,
    Wanted,
    Granted,
}

/// One run's loan. The run and the loop each hold a clone.
#[derive(Clone, Default)]
pub struct SpareSlot(watch::Sender<Loan>);

impl SpareSlot {
    pub fn loan(&self) -> Loan {
        *self.0.borrow()
    }

    pub fn grant(&self) {
        self.change(Loan::Wanted, Loan::Granted);
    }

    pub fn recall(&self) {
        self.change(Loan::Granted, Loan::Wanted);
    }

    /// Returns once the slot is granted. `queue_loop` wakes the loop that grants it.
    pub async fn borrow(&self, queue_loop: &Notify) {
        self.change(Loan::Unwanted, Loan::Wanted);
        queue_loop.notify_one();
        let _ = self.0.subscribe().wait_for(|loan| *loan == Loan::Granted).await;
    }

    pub async fn recalled(&self) {
        let _ = self.0.subscribe().wait_for(|loan| *loan != Loan::Granted).await;
    }

    /// Gives the slot back, or stops asking for it.
    pub fn give_up(&self, queue_loop: &Notify) {
        if self.0.send_replace(Loan::Unwanted) == Loan::Granted {
            queue_loop.notify_one();
        }
    }

    fn change(&self, from: Loan, to: Loan) {
        self.0.send_modify(|loan| *loan = if *loan == from { to } else { *loan });
    }
}
