//! Writes plain files as a ustar archive.

use std::io::{self, Write};

const BLOCK: usize = 512;

pub struct Tar<W>(pub W);

impl<W: Write> Tar<W> {
    /// The format has room for 155 bytes of `folder` and 100 of `name`.
    pub fn add(&mut self, folder: &str, name: &str, content: &[u8]) -> io::Result<()> {
        let mut header = [0; BLOCK];
        let mut put = |at: usize, room: usize, text: &str| {
            (&mut header[at..at + room]).write_all(text.as_bytes())
        };
        put(0, 100, name)?;
        put(100, 8, "0000600")?;
        put(108, 8, "0000000")?;
        put(116, 8, "0000000")?;
        put(124, 12, &format!("{:011o}", content.len()))?;
        put(136, 12, &format!("{:011o}", jiff::Timestamp::now().as_second()))?;
        // The checksum counts as spaces while it is worked out. The `0` means a plain file.
        put(148, 9, "        0")?;
        put(257, 8, "ustar\x0000")?;
        put(345, 155, folder)?;
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        let padding = &[0; BLOCK][..content.len().next_multiple_of(BLOCK) - content.len()];
        [&header, content, padding].into_iter().try_for_each(|bytes| self.0.write_all(bytes))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.write_all(&[0; 2 * BLOCK]).and_then(|()| self.0.flush())
    }
}
