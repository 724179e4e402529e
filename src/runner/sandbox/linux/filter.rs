//! The seccomp filter of a command: which system calls wait for the broker, and which fail because they would get
//! around it. A filter sees only a call's numbers, never the memory that they point to. Other calls cost nothing, since
//! the kernel remembers that they always pass.

use std::{io, mem::offset_of};

use nix::{
    errno::Errno,
    libc::{self, seccomp_data, sock_filter},
};

use self::{
    Action::{Broker, Fail, Ignore},
    Test::{AnyBit, Is, Masked},
};
use crate::runner::{network, sandbox::order::RunKind};

/// `AUDIT_ARCH_*`. The broker reads structures as these two lay them out: 64 bits, little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};
/// From here on, numbers belong to the x32 interface of x86-64.
const FIRST_FOREIGN_CALL: u32 = 0x4000_0000;
const ALL_BITS: i32 = !0;

/// If all tests hold for a call, the action follows. The first such rule decides.
struct Rule(libc::c_long, &'static [Test], Action);

/// Each starts with the position of an argument, and looks at its lower 32 bits.
enum Test {
    Is(usize, i32),
    AnyBit(usize, i32),
    /// With a mask, and the value of the bits under it.
    Masked(usize, i32, i32),
}

#[derive(Clone, Copy)]
enum Action {
    Broker,
    Fail(Errno),
    /// Reports success, and does nothing.
    Ignore,
}

const THREAD_BITS: i32 = libc::CLONE_THREAD | libc::CLONE_FILES;

const ALWAYS: &[Rule] = &[
    Rule(libc::SYS_socket, &[], Broker),
    Rule(libc::SYS_connect, &[], Broker),
    Rule(libc::SYS_bind, &[], Broker),
    Rule(libc::SYS_listen, &[], Broker),
    // TCP Fast Open connects as it sends.
    Rule(libc::SYS_sendto, &[AnyBit(3, libc::MSG_FASTOPEN)], Broker),
    Rule(libc::SYS_sendmsg, &[AnyBit(2, libc::MSG_FASTOPEN)], Broker),
    Rule(libc::SYS_sendmmsg, &[AnyBit(3, libc::MSG_FASTOPEN)], Broker),
    Rule(
        libc::SYS_setsockopt,
        &[Is(1, libc::IPPROTO_TCP), Is(2, libc::TCP_FASTOPEN_CONNECT)],
        Fail(Errno::ENOPROTOOPT),
    ),
    // A source route sends packets to another host than their address says.
    Rule(libc::SYS_setsockopt, &[Is(1, libc::IPPROTO_IP), Is(2, libc::IP_OPTIONS)], Fail(Errno::EPERM)),
    Rule(libc::SYS_setsockopt, &[Is(1, libc::IPPROTO_IPV6), Is(2, libc::IPV6_RTHDR)], Fail(Errno::EPERM)),
    Rule(libc::SYS_setsockopt, &[Is(1, libc::IPPROTO_IPV6), Is(2, libc::IPV6_2292PKTOPTIONS)], Fail(Errno::EPERM)),
    // No filter sees what io_uring does.
    Rule(libc::SYS_io_uring_setup, &[], Fail(Errno::ENOSYS)),
    // With a listener of its own, a process could answer its own calls once the supervisor is gone.
    Rule(libc::SYS_seccomp, &[AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)], Fail(Errno::EPERM)),
    // The threads of a process, and they alone, share its descriptors. Libraries fall back on `clone` from `clone3`,
    // whose flags are in memory.
    Rule(libc::SYS_clone3, &[], Fail(Errno::ENOSYS)),
    Rule(libc::SYS_clone, &[Masked(0, THREAD_BITS, libc::CLONE_FILES)], Fail(Errno::EPERM)),
    Rule(libc::SYS_clone, &[Masked(0, THREAD_BITS, libc::CLONE_THREAD)], Fail(Errno::EPERM)),
    Rule(libc::SYS_unshare, &[AnyBit(0, libc::CLONE_FILES)], Fail(Errno::EPERM)),
    // A process that is not dumpable would hide its memory and its files from the supervisor.
    Rule(libc::SYS_prctl, &[Is(0, libc::PR_SET_DUMPABLE)], Ignore),
    // Landlock does not keep a process from lowering another's limits until that one dies.
    Rule(libc::SYS_prlimit64, &[AnyBit(0, ALL_BITS)], Fail(Errno::EPERM)),
];

/// Metadata services speak only TCP, so these calls need no watching under the default rules.
const SENDING: &[Rule] = &[
    Rule(libc::SYS_sendto, &[AnyBit(5, ALL_BITS)], Broker),
    Rule(libc::SYS_sendmsg, &[], Broker),
    Rule(libc::SYS_sendmmsg, &[], Broker),
];

const OF_PLANS: &[Rule] = &[
    // One call can fill a disk sooner than any look at the run's folder.
    Rule(libc::SYS_fallocate, &[], Broker),
    // System V's objects take memory that belongs to no process, and outlive the run.
    Rule(libc::SYS_shmget, &[], Fail(Errno::ENOSYS)),
    Rule(libc::SYS_msgget, &[], Fail(Errno::ENOSYS)),
    Rule(libc::SYS_semget, &[], Fail(Errno::ENOSYS)),
];

const TRUNCATION_BITS: i32 = libc::O_ACCMODE | libc::O_TRUNC;
const READ_AND_TRUNCATE: i32 = libc::O_RDONLY | libc::O_TRUNC;

/// The ways to empty a file without opening it for writing, which Landlock guards only since Linux 6.2. With both bits of
/// `O_ACCMODE`, a file is opened for neither reading nor writing.
const TRUNCATING: &[Rule] = &[
    Rule(libc::SYS_truncate, &[], Fail(Errno::EACCES)),
    Rule(libc::SYS_openat, &[Masked(2, TRUNCATION_BITS, READ_AND_TRUNCATE)], Fail(Errno::EACCES)),
    Rule(libc::SYS_openat, &[Masked(2, TRUNCATION_BITS, TRUNCATION_BITS)], Fail(Errno::EACCES)),
    #[cfg(target_arch = "x86_64")]
    Rule(libc::SYS_open, &[Masked(1, TRUNCATION_BITS, READ_AND_TRUNCATE)], Fail(Errno::EACCES)),
    #[cfg(target_arch = "x86_64")]
    Rule(libc::SYS_open, &[Masked(1, TRUNCATION_BITS, TRUNCATION_BITS)], Fail(Errno::EACCES)),
    // Its flags are in memory. Libraries fall back on `openat`.
    Rule(libc::SYS_openat2, &[], Fail(Errno::ENOSYS)),
];

/// Whether the filter has to keep a command from emptying files.
#[derive(Clone, Copy, PartialEq)]
pub enum Truncation {
    Passed,
    Refused,
}

pub fn program(network: &network::Rules, kind: RunKind, truncation: Truncation) -> io::Result<Vec<sock_filter>> {
    let architecture = ARCHITECTURE.ok_or_else(|| io::Error::other("Terrace has no filter for this processor"))?;
    // A 64-bit process can also make the calls of 32-bit programs, which have other numbers.
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(libc::BPF_JEQ, architecture, 0, 2),
        load(offset_of!(seccomp_data, nr)),
        jump(libc::BPF_JGE, FIRST_FOREIGN_CALL, 0, 1),
        Fail(Errno::ENOSYS).instruction(),
    ];
    let sending = if network.restricts_hosts() { SENDING } else { &[] };
    let of_plans = if matches!(kind, RunKind::Plan { .. }) { OF_PLANS } else { &[] };
    let truncating = if truncation == Truncation::Refused { TRUNCATING } else { &[] };
    program.extend([ALWAYS, sending, of_plans, truncating].into_iter().flatten().flat_map(Rule::instructions));
    program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

impl Rule {
    /// Built from the end, because a test that does not hold skips all the rest.
    fn instructions(&self) -> Vec<sock_filter> {
        let Self(call, tests, action) = self;
        let argument = |position: usize| load(offset_of!(seccomp_data, args) + position * size_of::<u64>());
        let mut rest = vec![action.instruction()];
        for test in tests.iter().rev() {
            let check = |comparison, value: i32| jump(comparison, value.cast_unsigned(), 0, rest.len() as u8);
            let test = match *test {
                Is(position, value) => vec![argument(position), check(libc::BPF_JEQ, value)],
                AnyBit(position, bits) => vec![argument(position), check(libc::BPF_JSET, bits)],
                Masked(position, mask, value) => {
                    let apply_mask = statement(libc::BPF_ALU | libc::BPF_AND, mask.cast_unsigned());
                    vec![argument(position), apply_mask, check(libc::BPF_JEQ, value)]
                }
            };
            rest.splice(..0, test);
        }
        let is_this_call = jump(libc::BPF_JEQ, *call as u32, 0, rest.len() as u8);
        rest.splice(..0, [load(offset_of!(seccomp_data, nr)), is_this_call]);
        rest
    }
}

impl Action {
    fn instruction(self) -> sock_filter {
        let result = match self {
            Broker => libc::SECCOMP_RET_USER_NOTIF,
            Fail(error) => libc::SECCOMP_RET_ERRNO | error as u32,
            Ignore => libc::SECCOMP_RET_ERRNO,
        };
        statement(libc::BPF_RET, result)
    }
}

fn load(offset: usize) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32)
}

fn jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..statement(libc::BPF_JMP | comparison, value) }
}

fn statement(code: u32, operand: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k: operand }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use nix::{
        fcntl::{OFlag, open},
        sys::{prctl, stat::Mode},
        unistd::truncate,
    };

    use super::{super::sys, *};

    #[test]
    fn a_file_can_be_emptied_only_by_opening_it_for_writing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "a key").unwrap();
        let under_filter = move || {
            let program = program(&network::Rules::default(), RunKind::ChangesState, Truncation::Refused).unwrap();
            prctl::set_no_new_privs().unwrap();
            let _listener = sys::install_filter(&program, 0).unwrap();
            let empty = |access| open(file.path(), access | OFlag::O_TRUNC, Mode::empty()).map(drop);

            let refused = [truncate(file.path(), 0), empty(OFlag::O_RDONLY), empty(OFlag::O_ACCMODE)];
            assert_eq!(refused, [Err(Errno::EACCES); 3]);
            assert_eq!(fs::read_to_string(&file).unwrap(), "a key");
            assert_eq!(empty(OFlag::O_WRONLY), Ok(()));
        };
        thread::spawn(under_filter).join().unwrap();
    }
}
