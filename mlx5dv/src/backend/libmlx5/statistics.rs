//! The counters that Linux shows of a port, in sysfs and to ethtool.

use std::path::Path;
use std::{fs, io};

use devx_cmds::Errno;

use super::{ethtool, interface};
use crate::backend::{Answer, Refusal, Statistics, StatisticsSource};

/// `device` is the folder of the RDMA device in sysfs.
pub(super) fn read(device: &Path, port: u8, source: StatisticsSource) -> Answer<Statistics> {
    let port = device.join("ports").join(port.to_string());
    match source {
        StatisticsSource::Counters => read_folder(&port.join("counters")),
        StatisticsSource::HwCounters => read_folder(&port.join("hw_counters")),
        StatisticsSource::Ethtool => {
            ethtool::statistics(&interface::find(&device.join("device")).ok_or(Errno::ENODEV)?)
        }
    }
}

fn read_folder(folder: &Path) -> Answer<Statistics> {
    let read = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.map_err(refusal)?;
        Ok((entry.file_name().to_string_lossy().into_owned(), read_number(&entry.path())))
    };
    fs::read_dir(folder).map_err(refusal)?.map(read).collect()
}

/// Older kernels put `N/A (no PMA)` in a file that they cannot fill.
fn read_number(file: &Path) -> Answer<u64> {
    fs::read_to_string(file).map_err(refusal)?.trim().parse().map_err(|_| Errno::ENODATA.into())
}

fn refusal(error: io::Error) -> Refusal {
    error.raw_os_error().map_or(Errno::ENODATA, Errno).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_without_a_number_costs_only_its_own_counter() {
        let device = tempfile::tempdir().unwrap();
        let folder = device.path().join("ports/2/counters");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("link_downed"), "3\n").unwrap();
        fs::write(folder.join("symbol_error"), "N/A (no PMA)\n").unwrap();
        let expected = [("link_downed".into(), Ok(3)), ("symbol_error".into(), Err(Errno::ENODATA.into()))];
        assert_eq!(read(device.path(), 2, StatisticsSource::Counters), Ok(expected.into()));
        assert_eq!(read(device.path(), 2, StatisticsSource::HwCounters), Err(Errno::ENOENT.into()));
        assert_eq!(read(device.path(), 2, StatisticsSource::Ethtool), Err(Errno::ENODEV.into()));
    }
}
