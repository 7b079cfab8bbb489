//! The kernel's watchdog interface: a device that resets the host unless it is fed.
//!
//! Invariant: only `disarm` stops an armed device. Dropping it, or dying, leaves it running.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;

use drover_model::{Failure, Watchdog};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use crate::failure::hard;

/// `struct watchdog_info`: the options, then a version and a name that we do not need.
type Info = [u32; 10];

const GET_SUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
const SET_TIMEOUT: Opcode = opcode::read_write::<i32>(b'W', 6);
const GET_TIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
const HAS_MAGIC_CLOSE: u32 = 0x0100;
const IS_ALARM_ONLY: u32 = 0x0400;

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
        // Opening is what starts it. Rust opens every file with O_CLOEXEC.
        let file = File::options().write(true).open(&spec.device);
        let device = Self(file.map_err(|error| refuse(format!("cannot open it: {error}")))?);

        let why = match device.set_timeout(wanted) {
            Ok(actual) if (1..=wanted).contains(&actual) => match device.flaw() {
                None => return Ok(device),
                Some(flaw) => flaw.to_owned(),
            },
            Ok(actual) => format!("it keeps a timeout of {actual}s, and {wanted}s is the most"),
            // Disarming writes a byte, which would damage a file or a disk named by mistake.
            Err(Errno::NOTTY) if !device.is_character_device() => {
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
        let [options, ..] = self.ask::<GET_SUPPORT, _>(Info::default()).ok()?;
        if options & IS_ALARM_ONLY != 0 {
            Some("it raises an alarm instead of resetting the host")
        } else if options & HAS_MAGIC_CLOSE == 0 {
            Some("it has no magic close, so it would stop when its holder dies")
        } else {
            None
        }
    }

    fn is_character_device(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.file_type().is_char_device())
    }

    #[allow(unsafe_code)]
    fn ask<const REQUEST: Opcode, T>(&self, mut value: T) -> Result<T, Errno> {
        // SAFETY: each request in this file is used with the type that it was built from, and
        // those are plain integers, for which any bytes that the kernel writes are valid.
        unsafe { ioctl(&self.0, Updater::<REQUEST, T>::new(&mut value)) }?;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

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
    fn only_disarming_writes_the_magic_character() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = || WatchdogDevice(File::options().append(true).open(&file).unwrap());
        open().feed().unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"\0");
        open().disarm().unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"\0V");
    }
}
