//! The kernel's watchdog interface: a device that resets the host unless it is fed.
//!
//! Invariant: only `disarm` stops an armed device. Dropping it, or dying, leaves it running.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use drover_model::{Failure, Watchdog};
use rustix::fs::{major, minor};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use crate::failure::hard;

/// `struct watchdog_info`: the options, a version, and a name of 32 bytes.
type Info = [u32; 10];

const GET_SUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
const SET_TIMEOUT: Opcode = opcode::read_write::<i32>(b'W', 6);
const GET_TIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
const HAS_MAGIC_CLOSE: u32 = 0x0100;
const IS_ALARM_ONLY: u32 = 0x0400;
const ALARM_ONLY: &str = "it raises an alarm instead of resetting the host";
/// The name of `ipmi_watchdog`, which has a magic close but lists no options at all.
const IPMI: u32 = u32::from_ne_bytes(*b"IPMI");
/// The numbers of `/dev/watchdog`, which belongs to `watchdog0` or else to an older kind of driver.
const FIRST_DEVICE: (u32, u32) = (10, 130);

#[derive(Debug)]
pub struct WatchdogDevice(File);

impl WatchdogDevice {
    /// Starts the device. It is refused, and stopped again, unless it will reset the host within
    /// the spec's timeout.
    pub fn arm(spec: &Watchdog) -> Result<Self, Failure> {
        let refuse = |why: String| hard(format!("watchdog {}: {why}", spec.device.display()));
        let wanted = i32::try_from(spec.timeout.0.as_secs()).unwrap_or(i32::MAX);
        if wanted == 0 {
            return Err(refuse("the timeout must be at least 1s".into()));
        }
        let node = fs::metadata(&spec.device)
            .ok()
            .filter(|metadata| metadata.file_type().is_char_device());
        let numbers = node.map(|node| (major(node.rdev()), minor(node.rdev())));
        if let Some(flaw) = numbers.and_then(|entry| flaw_in_settings(Path::new("/sys"), entry)) {
            return Err(refuse(flaw.into()));
        }
        // Opening is what starts it. Rust opens every file with O_CLOEXEC.
        let file = File::options().write(true).open(&spec.device);
        let mut device = Self(file.map_err(|error| refuse(format!("cannot open it: {error}")))?);

        let why = match device.set_timeout(wanted) {
            Ok(actual) if (1..=wanted).contains(&actual) => match device.flaw() {
                // `ipmi_watchdog` starts only once it is fed.
                None => match device.feed() {
                    Ok(()) => return Ok(device),
                    Err(error) => format!("cannot feed it: {error}"),
                },
                Some(flaw) => flaw.to_owned(),
            },
            Ok(actual) => format!("it keeps a timeout of {actual}s, and {wanted}s is the most"),
            // Disarming writes a byte, which would damage a file or a disk named by mistake.
            Err(Errno::NOTTY) if numbers.is_none() => {
                return Err(refuse("it is not a watchdog".into()));
            }
            Err(error) => format!("cannot set a timeout of {wanted}s: {error}"),
        };
        Err(refuse(match device.disarm() {
            Ok(()) => why,
            Err(error) => format!("{why}; and it could not be disarmed: {error}"),
        }))
    }

    pub fn feed(&mut self) -> io::Result<()> {
        self.0.write_all(b"\0")
    }

    /// Stops the device, unless the kernel's `nowayout` forbids that.
    pub fn disarm(mut self) -> io::Result<()> {
        self.0.write_all(b"V")
    }

    /// Returns the timeout in force, which a device may have rounded up or may be unable to change.
    fn set_timeout(&self, seconds: i32) -> Result<i32, Errno> {
        self.ask::<SET_TIMEOUT, _>(seconds)
            .or_else(|error| self.ask::<GET_TIMEOUT, _>(0).map_err(|_| error))
    }

    fn flaw(&self) -> Option<&'static str> {
        flaw_in_support(self.ask::<GET_SUPPORT, _>(Info::default()).ok()?)
    }

    #[allow(unsafe_code)]
    fn ask<const REQUEST: Opcode, T>(&self, mut value: T) -> Result<T, Errno> {
        // SAFETY: each request in this file is used with the type that it was built from, and
        // those are plain integers, for which any bytes that the kernel writes are valid.
        unsafe { ioctl(&self.0, Updater::<REQUEST, T>::new(&mut value)) }?;
        Ok(value)
    }
}

fn flaw_in_support([options, _, name, rest_of_name, ..]: Info) -> Option<&'static str> {
    if options & IS_ALARM_ONLY != 0 {
        Some(ALARM_ONLY)
    } else if options & HAS_MAGIC_CLOSE == 0 && (name, rest_of_name) != (IPMI, 0) {
        Some("it has no magic close, so it would stop when its holder dies")
    } else {
        None
    }
}

/// Known without opening the device, which with `nowayout` would doom the host.
fn flaw_in_settings(sys: &Path, numbers: (u32, u32)) -> Option<&'static str> {
    let first = sys.join("class/watchdog/watchdog0");
    let folder = match numbers {
        FIRST_DEVICE if first.exists() => first,
        FIRST_DEVICE => sys.join("module/ipmi_watchdog/parameters"),
        (major, minor) => sys.join(format!("dev/char/{major}:{minor}")),
    };
    let setting = |name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
    if matches!(setting("nowayout").trim(), "1" | "Y") {
        Some("its driver has `nowayout` set, so it could never be disarmed")
    } else {
        (setting("action").trim() == "none").then_some(ALARM_ONLY)
    }
}

#[cfg(test)]
mod tests {
    use drover_model::Span;

    use super::*;

    #[test]
    fn an_ordinary_file_is_refused_and_left_intact() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "precious").unwrap();
        let spec = Watchdog { device: file.path().into(), timeout: Span::seconds(5) };
        assert!(WatchdogDevice::arm(&spec).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    }

    #[test]
    fn only_ipmi_need_not_list_its_magic_close() {
        let flaw = |options, name| flaw_in_support([options, 1, name, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(flaw(HAS_MAGIC_CLOSE, 0), None);
        assert_eq!(flaw(0, IPMI), None);
        assert!(flaw(0, 0).is_some());
        assert_eq!(flaw(HAS_MAGIC_CLOSE | IS_ALARM_ONLY, 0), Some(ALARM_ONLY));
    }

    #[test]
    fn the_settings_of_the_right_driver_are_read() {
        let sys = tempfile::tempdir().unwrap();
        for (folder, name, value, numbers, refused) in [
            ("dev/char/247:1", "nowayout", "0", (247, 1), false),
            ("dev/char/247:1", "nowayout", "1", (247, 1), true),
            ("module/ipmi_watchdog/parameters", "action", "none", FIRST_DEVICE, true),
            ("module/ipmi_watchdog/parameters", "action", "reset", FIRST_DEVICE, false),
            ("module/ipmi_watchdog/parameters", "nowayout", "Y", FIRST_DEVICE, true),
            ("class/watchdog/watchdog0", "nowayout", "0", FIRST_DEVICE, false),
            ("class/watchdog/watchdog0", "nowayout", "1", FIRST_DEVICE, true),
        ] {
            let folder = sys.path().join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(name), format!("{value}\n")).unwrap();
            let flaw = flaw_in_settings(sys.path(), numbers);
            assert_eq!(flaw.is_some(), refused, "{name}={value} in {}", folder.display());
        }
    }

    #[test]
    fn only_disarming_writes_the_magic_character() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = || WatchdogDevice(File::options().append(true).open(&file).unwrap());
        open().feed().unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"\0");
        open().disarm().unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"\0V");
    }
}
