//! The bearer tokens that the server makes for one attempt at one run. They are signed, so none has to be stored, and each
//! is good only for as long as its attempt lasts.

use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use crate::common::ids::RunId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub run: RunId,
    pub attempt: i32,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Lets a Kubernetes Job claim the attempt.
    Job,
    /// Lets whoever has claimed the attempt make the run's calls.
    Run,
}

impl Purpose {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Job => "terrace-job.",
            Self::Run => "terrace-run.",
        }
    }
}

impl Ticket {
    pub fn sign(self, purpose: Purpose, key: &[u8]) -> String {
        let signed = format!("{}{}.{}", purpose.prefix(), self.run, self.attempt);
        format!("{signed}.{}", hex::encode(mac(key, &signed).finalize().into_bytes()))
    }

    pub fn verify(token: &str, purpose: Purpose, key: &[u8]) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        mac(key, signed).verify_slice(&hex::decode(signature).ok()?).ok()?;
        let (run, attempt) = signed.strip_prefix(purpose.prefix())?.split_once('.')?;
        Some(Self { run: RunId(run.parse().ok()?), attempt: attempt.parse().ok()? })
    }
}

/// The key of a pool's Jobs. A Job that was made for one pool cannot claim a run that has gone to another since.
pub fn key_of_jobs(server_key: &[u8], pool: &str) -> Vec<u8> {
    mac(server_key, &format!("the Jobs of {pool}")).finalize().into_bytes().to_vec()
}

fn mac(key: &[u8], signed: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(signed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_for_its_own_key_purpose_and_attempt_alone() {
        let ticket = Ticket { run: RunId(uuid::Uuid::new_v4()), attempt: 1 };
        let token = ticket.sign(Purpose::Job, b"key");

        assert_eq!(Ticket::verify(&token, Purpose::Job, b"key"), Some(ticket));
        assert_eq!(Ticket::verify(&token, Purpose::Job, b"other"), None);
        assert_eq!(Ticket::verify(&token, Purpose::Run, b"key"), None);
        assert_eq!(Ticket::verify(&token.replace("-job.", "-run."), Purpose::Run, b"key"), None);
        assert_eq!(Ticket::verify(&token.replace(".1.", ".2."), Purpose::Job, b"key"), None);
    }
}
