//! Shows a run's folder to its processes at another path, by a bind mount in a mount namespace of their own. That is
//! how two runs of one layer can have the same path at the same time.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub use self::linux::is_available;

#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub folder: PathBuf,
    pub shown_at: PathBuf,
}

#[cfg(not(target_os = "linux"))]
pub fn is_available() -> bool {
    false
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        ffi::{CStr, CString},
        io,
        os::unix::{ffi::OsStrExt as _, process::CommandExt as _},
        path::{Path, PathBuf},
        process::Command,
        ptr::null,
        sync::LazyLock,
    };

    use nix::{
        errno::Errno,
        fcntl::{OFlag, open},
        libc,
        sys::{prctl, stat::Mode},
        unistd::{getegid, geteuid, write},
    };

    use super::Mount;
    use crate::runner::run_folders;

    /// Containers usually forbid namespaces, and so do some distributions. Only a trial tells.
    pub fn is_available() -> bool {
        static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
            let folder = PathBuf::from(run_folders::PARENT);
            let Ok(enter) = Mount { shown_at: folder.clone(), folder }.prepare() else { return false };
            let mut trial = Command::new("/");
            // SAFETY: between fork and exec, the closure makes only system calls, and allocates nothing. It ends the
            // child, so no program has to exist.
            unsafe { trial.pre_exec(move || libc::_exit(enter().is_err().into())) };
            trial.status().is_ok_and(|status| status.success())
        });
        *AVAILABLE
    }

    impl Mount {
        /// Makes this process, which must have one thread only, see the folder at the other path.
        pub fn enter(&self) -> io::Result<()> {
            Ok(self.prepare()?()?)
        }

        /// What enters the namespace without allocating.
        fn prepare(&self) -> io::Result<impl Fn() -> nix::Result<()> + use<>> {
            let c_string = |path: &Path| CString::new(path.as_os_str().as_bytes());
            let (folder, shown_at) = (c_string(&self.folder)?, c_string(&self.shown_at)?);
            let (user_map, group_map) = (format!("{0} {0} 1", geteuid()), format!("{0} {0} 1", getegid()));
            Ok(move || {
                if unshare(libc::CLONE_NEWNS).is_err() {
                    enter_user_namespace(&user_map, &group_map)?;
                }
                // Keeps the new mount from spreading to the machine's own namespace.
                mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE)?;
                mount(&folder, &shown_at, libc::MS_BIND | libc::MS_REC)
            })
        }
    }

    /// A process without privileges may mount only in a user namespace of its own. It keeps its user and group there.
    fn enter_user_namespace(user_map: &str, group_map: &str) -> nix::Result<()> {
        unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        // A fork of the server is not dumpable, which makes root the owner of these files.
        prctl::set_dumpable(true)?;
        let files =
            [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", user_map), (c"/proc/self/gid_map", group_map)];
        for (file, text) in files {
            write(open(file, OFlag::O_WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        Ok(())
    }

    fn unshare(namespaces: libc::c_int) -> nix::Result<()> {
        // SAFETY: the call takes no pointer.
        Errno::result(unsafe { libc::unshare(namespaces) }).map(drop)
    }

    fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> nix::Result<()> {
        // SAFETY: both paths are C strings, and these flags read neither a type nor data.
        Errno::result(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), flags, null()) }).map(drop)
    }
}
