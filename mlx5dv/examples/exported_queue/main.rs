//! Hands a queue pair to C code that has only its description and `devx_queue.h`, as a GPU kernel would. That code
//! posts and polls WRITEs, whose data is then verified. No GPU has run it.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example exported_queue [-- LIBRARY]`
//!
//! It compiles `writer.c` with `cc`. On a host without a compiler, name a library that was built elsewhere:
//!
//! `cc -shared -fPIC -O2 -I mlx5dv/include mlx5dv/examples/exported_queue/writer.c -o writer.so`

use std::error::Error;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mlx5dv::raw::{C_HEADER, Cq, CqBuilder, CqDescription, QpBuilder, QpDescription};
use mlx5dv::{Access, ConnectOptions, Device, ErrorKind, Pd, Region};

const WRITES: usize = 200;
const BYTES: usize = 1000;
const DEPTH: usize = 32;
/// `DEVX_COMPLETED` of the header.
const COMPLETED: c_int = 1;

/// `struct job` of `writer.c`.
#[repr(C)]
struct Job {
    source: u64,
    target: u64,
    lkey: u32,
    rkey: u32,
    writes: u32,
    bytes: u32,
}

type RunJob = unsafe extern "C" fn(&QpDescription, &CqDescription, &Job, extern "C" fn() -> c_int) -> c_int;
type ExportCq = fn(CqBuilder<'_>) -> mlx5dv::Result<(Cq, CqDescription)>;

const CQ_MODES: [(&str, ExportCq); 3] = [
    ("an ordinary CQ", |builder| builder.export()),
    ("a CQ that ignores overrun", |builder| builder.ignore_overrun().export()),
    ("a collapsed CQ", |builder| builder.collapsed().export()),
];

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = std::env::args_os()
        .nth(1)
        .map_or_else(|| compile(folder.path()), |it| Ok(std::path::absolute(it)?))?;
    // SAFETY: the library is built from `writer.c`, which has no initialisers and defines the function so.
    let library = unsafe { libloading::Library::new(&path) }
        .map_err(|error| format!("cannot load the library: {}", error.source().unwrap_or(&error)))?;
    // SAFETY: as above.
    let run_job = *unsafe { library.get::<RunJob>("run_job") }?;

    let pd = Pd::new(&Device::from_env()?)?;
    for (record, has_record) in [("with", true), ("without", false)] {
        for (mode, export_cq) in CQ_MODES {
            let outcome = match copy(&pd, export_cq, has_record, run_job) {
                Ok(()) => format!("{WRITES} writes of {BYTES} bytes verified"),
                Err(error) if is_unsupported(&*error) => error.to_string(),
                Err(error) => return Err(error),
            };
            println!("{mode}, {record} a doorbell record: {outcome}");
        }
    }
    Ok(())
}

fn is_unsupported(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<mlx5dv::Error>().is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}

fn compile(folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    std::fs::write(folder.join("devx_queue.h"), C_HEADER)?;
    std::fs::write(folder.join("writer.c"), include_str!("writer.c"))?;
    let arguments = ["-shared", "-fPIC", "-O2", "writer.c", "-o", "writer.so"];
    let status = Command::new("cc").current_dir(folder).args(arguments).status().map_err(|error| {
        format!("cannot run the C compiler `cc`: {error}. Install one, or name a library built from writer.c")
    })?;
    if !status.success() {
        return Err(format!("`cc` cannot compile writer.c: {status}").into());
    }
    Ok(folder.join("writer.so"))
}

fn copy(pd: &Pd, export_cq: ExportCq, has_record: bool, run_job: RunJob) -> Result<(), Box<dyn Error>> {
    let data: Vec<u8> = (0..WRITES * BYTES).map(|at| (at % 251 + 1) as u8).collect();
    let source = Region::new(pd, data.len(), Access::empty())?;
    let target = Region::new(pd, data.len(), Access::REMOTE_WRITE)?;
    source.write(0, &data)?;

    // With a GPU, `export_in` would put both queues in its memory.
    let (cq, cq_description) = export_cq(CqBuilder::new(pd.device(), DEPTH))?;
    let builder = QpBuilder::new(pd, &cq).send_blocks(DEPTH).receive_slots(0);
    let (mut qp, qp_description) =
        if has_record { builder } else { builder.without_doorbell_record() }.export()?;
    qp.connect(&qp.endpoint(), &ConnectOptions::default())?;

    let (from, to) = (source.mr().sge(0, data.len())?, target.remote());
    let job = Job {
        source: from.address(),
        target: to.address,
        lkey: from.key().get(),
        rkey: to.key.get(),
        writes: WRITES as u32,
        bytes: BYTES as u32,
    };
    // SAFETY: the queues are new, nothing else drives them, and the regions outlive them.
    let polled = unsafe { run_job(&qp_description, &cq_description, &job, is_late) };
    if polled != COMPLETED {
        return Err(format!("the C code has stopped with {polled} of `enum devx_polled`").into());
    }
    if target.to_vec(0, data.len())? != data {
        return Err("the target differs from the source".into());
    }
    Ok(())
}

extern "C" fn is_late() -> c_int {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    std::thread::yield_now();
    (START.elapsed() > Duration::from_secs(60)).into()
}
