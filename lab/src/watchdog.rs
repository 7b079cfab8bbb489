//! A fake watchdog: a FUSE file that behaves as Linux's watchdog devices do.
//!
//! Opening arms it, and only one may have it open. A write feeds it. Closing disarms it only if
//! the last write held a `V`. When it starves, it power-cycles its host, which disarms it.

use std::fs::File;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, IoctlFlags,
    LockOwner, OpenFlags, ReplyAttr, ReplyEmpty, ReplyIoctl, ReplyOpen, ReplyWrite, Request,
    Session, WriteFlags,
};
use parking_lot::{Mutex, MutexGuard};

use crate::Host;
use crate::sandbox::FOLDER;

const WDIOC_GETSUPPORT: u32 = 0x8028_5700;
const WDIOC_KEEPALIVE: u32 = 0x8004_5705;
const WDIOC_SETTIMEOUT: u32 = 0xc004_5706;
const WDIOC_GETTIMEOUT: u32 = 0x8004_5707;
/// WDIOF_KEEPALIVEPING, WDIOF_MAGICCLOSE and WDIOF_SETTIMEOUT.
const OPTIONS: u32 = 0x8180;
const DEFAULT_SECONDS: u32 = 60;
/// Longer than a takeover, as a real boot is. A host that is back sooner keeps its services.
const BOOT_TIME: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_millis(20);

/// The device is there until the lab ends.
pub struct Watchdog {
    pub path: String,
    device: Device,
}

#[derive(Clone)]
struct Device {
    host: Arc<Host>,
    timer: Arc<Mutex<Timer>>,
}

/// The device's state during one boot of its host.
#[derive(Default)]
struct Timer {
    boot: u32,
    seconds: u32,
    deadline: Option<Instant>,
    open: bool,
    expects_close: bool,
}

impl Timer {
    fn feed(&mut self) {
        self.deadline = Some(Instant::now() + Duration::from_secs(self.seconds.into()));
    }
}

impl Watchdog {
    pub fn attach(host: &Arc<Host>) -> Self {
        let path = format!("{FOLDER}/watchdog-{}", host.name);
        File::create(&path).expect("the lab's folder should be writable");
        let device = Device { host: host.clone(), timer: Arc::default() };
        let session = Session::new(device.clone(), &path, &Config::default());
        let session = session.expect("the lab needs FUSE");
        thread::spawn(move || session.run());
        let watcher = device.clone();
        thread::spawn(move || watcher.reset_when_starved());
        Self { path, device }
    }

    /// The YAML of a fence method that relies on this device.
    pub fn method(&self) -> String {
        format!("{{watchdog: {{device: {}, timeout: 2s}}}}", self.path)
    }

    pub fn is_armed(&self) -> bool {
        self.device.timer().deadline.is_some()
    }
}

impl Device {
    fn timer(&self) -> MutexGuard<'_, Timer> {
        let mut timer = self.timer.lock();
        let boot = self.host.boots();
        if timer.boot != boot {
            *timer = Timer { boot, seconds: DEFAULT_SECONDS, ..Timer::default() };
        }
        timer
    }

    fn reset_when_starved(&self) {
        loop {
            thread::sleep(TICK);
            // The timer is not held during the reset: the dying host's `close` needs it.
            let starved = self.timer().deadline.take_if(|at| *at <= Instant::now()).is_some();
            if starved && self.host.is_on() {
                self.host.power_off();
                thread::sleep(BOOT_TIME);
                self.host.power_on();
            }
        }
    }
}

impl Filesystem for Device {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: 0,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 512,
        };
        reply.attr(&Duration::ZERO, &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let mut timer = self.timer();
        if timer.open {
            return reply.error(Errno::EBUSY);
        }
        timer.open = true;
        timer.expects_close = false;
        timer.feed();
        reply.opened(FileHandle(timer.boot.into()), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let mut timer = self.timer();
        timer.expects_close = data.contains(&b'V');
        timer.feed();
        reply.written(data.len() as u32);
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        input: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        let mut timer = self.timer();
        match (command, input.try_into().map(u32::from_ne_bytes)) {
            (WDIOC_SETTIMEOUT, Ok(seconds @ 1..=600)) => {
                timer.seconds = seconds;
                timer.feed();
            }
            (WDIOC_SETTIMEOUT, _) => return reply.error(Errno::EINVAL),
            (WDIOC_KEEPALIVE, _) => timer.feed(),
            (WDIOC_GETTIMEOUT, _) => {}
            (WDIOC_GETSUPPORT, _) => {
                // The version and the name that follow the options are left empty.
                return reply.ioctl(0, &[&OPTIONS.to_ne_bytes()[..], &[0; 36]].concat());
            }
            _ => return reply.error(Errno::ENOTTY),
        }
        reply.ioctl(0, &timer.seconds.to_ne_bytes());
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        opened_in_boot: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let mut timer = self.timer();
        // FUSE reports a close late, perhaps after the next boot has opened the device.
        if opened_in_boot.0 == u64::from(timer.boot) {
            timer.open = false;
            if timer.expects_close {
                timer.deadline = None;
            } else {
                timer.feed();
            }
        }
        reply.ok();
    }
}
