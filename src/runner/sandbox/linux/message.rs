//! Copies what a process wants to send out of its memory.

use std::{
    io,
    os::fd::{AsRawFd as _, OwnedFd},
};

use nix::{errno::Errno, libc};
use socket2::SockAddr;

use super::call::Call;

const WORD: usize = size_of::<u64>();
/// More than any datagram holds. A stream takes this much at a time, and tells the caller so.
const MOST_DATA: usize = 4 << 20;
/// Room for the most descriptors that one message can pass.
const MOST_CONTROL: u64 = 4096;
/// The size of `struct cmsghdr`: a length, a level and a type.
const CONTROL_HEADER: usize = 2 * WORD;

pub struct Message {
    pub to: Option<SockAddr>,
    pub data: Vec<u8>,
    /// The descriptors that the message passes over a Unix socket.
    files: Vec<OwnedFd>,
}

impl Message {
    pub fn of_sendto(call: &Call) -> io::Result<Self> {
        let [_, data, len, _, address, address_len] = call.args;
        let data = call.read(data, MOST_DATA.min(len as usize))?;
        Ok(Self { to: optional_address(call, address, address_len)?, data, files: Vec::new() })
    }

    /// `header` is where the caller has a `struct msghdr`.
    pub fn of_header(call: &Call, header: u64) -> io::Result<Self> {
        let [address, address_len, parts, part_count, control, control_len] = read_words(call, header, 6)?[..] else {
            return Err(Errno::EFAULT.into());
        };
        if part_count > libc::UIO_MAXIOV as u64 || control_len > MOST_CONTROL {
            return Err(Errno::EMSGSIZE.into());
        }
        let mut data = Vec::new();
        for &[start, len] in read_words(call, parts, 2 * part_count as usize)?.as_chunks().0 {
            data.extend(call.read(start, (MOST_DATA - data.len()).min(len as usize))?);
        }
        let files = passed_files(call, &call.read(control, control_len as usize)?)?;
        Ok(Self { to: optional_address(call, address, address_len)?, data, files })
    }

    /// The control data that passes this process's copies of the files.
    pub fn control(&self) -> Vec<u8> {
        if self.files.is_empty() {
            return Vec::new();
        }
        let mut control = (CONTROL_HEADER + self.files.len() * size_of::<i32>()).to_ne_bytes().to_vec();
        let files = self.files.iter().map(OwnedFd::as_raw_fd);
        control.extend([libc::SOL_SOCKET, libc::SCM_RIGHTS].into_iter().chain(files).flat_map(i32::to_ne_bytes));
        control
    }
}

fn optional_address(call: &Call, address: u64, len: u64) -> io::Result<Option<SockAddr>> {
    (address != 0 && len as u32 != 0).then(|| call.read_address(address, len)).transpose()
}

fn read_words(call: &Call, address: u64, count: usize) -> io::Result<Vec<u64>> {
    Ok(call.read(address, count * WORD)?.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}

/// Refuses all other control data, some of which can send a packet by another route.
fn passed_files(call: &Call, mut control: &[u8]) -> io::Result<Vec<OwnedFd>> {
    let mut files = Vec::new();
    while let Some((len, _)) = control.split_first_chunk() {
        let len = usize::from_ne_bytes(*len);
        let numbers = control.get(WORD..len).ok_or(Errno::EINVAL)?.as_chunks().0;
        let numbers: Vec<_> = numbers.iter().copied().map(i32::from_ne_bytes).collect();
        let [libc::SOL_SOCKET, libc::SCM_RIGHTS, descriptors @ ..] = &numbers[..] else {
            return Err(Errno::EPERM.into());
        };
        for descriptor in descriptors {
            files.push(call.copy_descriptor(*descriptor)?);
        }
        control = control.get(len.next_multiple_of(WORD)..).unwrap_or_default();
    }
    Ok(files)
}
