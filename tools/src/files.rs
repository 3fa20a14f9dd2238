//! Files named on the command line, where `-` is standard input.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::failure::{Failure, Outcome};
use crate::numbers;

pub(crate) fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What to call an input in a message.
pub(crate) fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

/// A fault in the input at `path`.
pub(crate) fn unreadable(path: &Path, error: impl Display) -> Failure {
    Failure::usage(format_args!("{}: {error}", name(path)))
}

/// Standard input comes without the standard library's buffer, so that `poll` sees all that is unread.
pub(crate) fn open(path: &Path) -> Outcome<File> {
    let file = if is_standard(path) {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    file.map_err(|error| unreadable(path, error))
}

/// Reads a whole file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    if bytes.len() > limit {
        return Err(unreadable(
            path,
            format_args!("larger than the limit of {}", numbers::bytes(limit as u64)),
        ));
    }
    Ok(bytes)
}

/// Writes a file whole or not at all.
pub(crate) fn save(path: &Path, bytes: &[u8]) -> Outcome {
    save_with(path, |file| file.write_all(bytes).map_err(|error| unwritable(path, error)))
}

/// Like [`save`], for what `write` writes. It is not called if the file cannot be made.
pub(crate) fn save_with<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Outcome<T>) -> Outcome<T> {
    replace(path, |file| {
        let mut file = BufWriter::new(file);
        let result = write(&mut file)?;
        file.flush().map(|()| result).map_err(|error| unwritable(path, error))
    })
    .map_err(|error| unwritable(path, error))?
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::usage(format_args!("cannot write {}: {error}", path.display()))
}

fn replace<T>(path: &Path, write: impl FnOnce(&File) -> Outcome<T>) -> io::Result<Outcome<T>> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe must be written to, not renamed over.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Ok(write(&File::create(path)?));
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let permissions = existing.map_or(fs::Permissions::from_mode(0o666), |metadata| metadata.permissions());
    let folder = target.parent().unwrap_or(Path::new("/"));
    fs::metadata(folder)?;
    let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    let outcome = write(file.as_file());
    if outcome.is_ok() {
        file.as_file().sync_all()?;
        file.persist(target)?;
    }
    Ok(outcome)
}
