//! Runs the command on a pseudo-terminal of 80 columns, and shows what a person would see there.

use crate::process::{Process, eventually};
use anyhow::Result;
use rustix::{
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};
use std::{
    fs::File,
    io::{Read, Write},
    process::Command,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

const ROWS: u16 = 100;
const COLUMNS: u16 = 80;

pub struct Terminal {
    pub process: Process,
    keyboard: File,
    emulator: Arc<Mutex<vt100::Parser>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Result<Self> {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&ours).and_then(|()| unlockpt(&ours))?;
        tcsetwinsize(&ours, Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 })?;
        let theirs =
            File::options().read(true).write(true).open(ptsname(&ours, Vec::new())?.to_str()?)?;
        command
            .env("TERM", "xterm")
            .stdin(theirs.try_clone()?)
            .stdout(theirs.try_clone()?)
            .stderr(theirs);
        let process = Process::start_as_it_is(&mut command)?;
        let (keyboard, emulator) =
            (File::from(ours), Arc::new(Mutex::new(vt100::Parser::new(ROWS, COLUMNS, 0))));
        let (mut output, shown, mut bytes) =
            (keyboard.try_clone()?, Arc::clone(&emulator), [0; 4096]);
        let reader = thread::spawn(move || {
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().process(&bytes[..count]);
            }
        });
        Ok(Self { process, keyboard, emulator, reader: Some(reader) })
    }

    /// Row by row, so a line that the terminal had to break shows as two.
    pub fn screen(&self) -> String {
        let rows: Vec<String> = self.emulator.lock().unwrap().screen().rows(0, COLUMNS).collect();
        rows.join("\n").trim_end().to_owned() + "\n"
    }

    /// Whether the first letter of `word` is in a colour.
    pub fn is_coloured(&self, word: &str) -> bool {
        let emulator = self.emulator.lock().unwrap();
        let mut rows = (0..).zip(emulator.screen().rows(0, COLUMNS));
        let cell =
            rows.find_map(|(row, text)| emulator.screen().cell(row, text.find(word)? as u16));
        cell.is_some_and(|cell| cell.fgcolor() != vt100::Color::Default)
    }

    /// Gives the screen once it holds `words`, wherever its lines break.
    pub async fn wait_for(&mut self, words: &str) -> Result<String> {
        let shown = eventually(words, async || {
            let screen = self.screen();
            if screen.split_whitespace().collect::<Vec<_>>().join(" ").contains(words) {
                return Ok(Some(screen));
            }
            self.process.check_running().map(|()| None)
        });
        shown.await.map_err(|error| error.context(self.screen()))
    }

    pub fn type_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.keyboard, "{line}")?)
    }

    /// The exit status and the last screen.
    pub async fn end(&mut self) -> Result<(i32, String)> {
        let status =
            self.process.exit_status().await.map_err(|error| error.context(self.screen()))?;
        self.reader.take().map(JoinHandle::join);
        Ok((status, self.screen()))
    }
}
