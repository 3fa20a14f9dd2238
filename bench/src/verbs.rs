//! libmlx5's side of the rows that have a C file of their own. See `libmlx5/rows/queues.h`.

use std::ffi::c_void;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use mlx5dv::prm_layouts::ids::Qpn;

use crate::baseline::Baseline;
use crate::pretend::{Pretend, QueuePair, Ring};
use crate::program::{Program, keep};
use crate::work::{Variants, Work};

/// `enum api`: the calls that a program makes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) enum Api {
    /// `ibv_post_send` and `ibv_poll_cq`.
    Classic = 0,
    /// `ibv_wr_*` and `ibv_poll_cq`.
    WrPost = 1,
    /// `ibv_post_send` and `ibv_start_poll`.
    LazyPoll = 2,
    /// `ibv_wr_*` and `ibv_start_poll`.
    Extended = 3,
}

impl Api {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::WrPost => "wr_post",
            Self::LazyPoll => "lazy_poll",
            Self::Extended => "extended",
        }
    }
}

/// `enum transport`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) enum Transport {
    #[default]
    Rc,
    Dc,
}

/// `struct shape`: the queues that a program gets.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Shape {
    pub(crate) transport: Transport,
    pub(crate) queue_pairs: u32,
    /// In requests.
    pub(crate) send_depth: u32,
    pub(crate) max_inline: u32,
    pub(crate) completions: u32,
    pub(crate) shared_receives: u32,
    pub(crate) buffers: u32,
}

/// `struct qp_view`.
#[repr(C)]
struct QpView {
    sends: Ring,
    qpn: u32,
    user_index: u32,
}

type Queues = NonNull<c_void>;
type Step = Option<unsafe extern "C" fn(*mut c_void)>;

/// `struct program`.
#[repr(C)]
pub(crate) struct CProgram {
    state: *mut c_void,
    before: Step,
    round: Step,
    after: Step,
}

impl CProgram {
    fn run(&mut self, step: Step) -> Result<()> {
        if let Some(step) = step {
            // SAFETY: the C side has made the state for its steps. If one fails, it ends the process.
            unsafe { step(self.state) };
        }
        Ok(())
    }
}

impl Program for CProgram {
    fn before(&mut self) -> Result<()> {
        self.run(self.before)
    }

    fn time(&mut self, baseline: &Baseline) -> f64 {
        // SAFETY: the C side has made the state for its round.
        self.round.map_or(f64::NAN, |round| unsafe { baseline.time_foreign(round, self.state) })
    }

    fn after(&mut self) -> Result<()> {
        self.run(self.after)
    }
}

/// A variant for each API. `function` makes the program of new queues, and `play` gives it an adapter.
pub(crate) fn variants<W: Work + 'static>(
    baseline: &Baseline,
    (function, shape): (&str, Shape),
    apis: &[Api],
    play: impl Fn(&'static mut dyn Program, Pretend) -> Result<W>,
) -> Result<Variants> {
    let variant = |&api: &Api| {
        // SAFETY: `queues.c` has a function of this type, and so has each row's file under the row's name.
        let (program, adapter) = unsafe {
            let queues =
                baseline.function::<unsafe extern "C" fn(&Shape) -> Queues>("queues_create")?(&shape);
            let adapter = adapter_of(baseline, queues, &shape)?;
            (
                baseline.function::<unsafe extern "C" fn(Queues, Api) -> CProgram>(function)?(queues, api),
                adapter,
            )
        };
        program.round.with_context(|| format!("{function} has no form for {api:?}"))?;
        Ok((api.name(), Box::new(play(keep(program), adapter)?) as _))
    };
    apis.iter().map(variant).collect()
}

/// # Safety
/// The queues are unused, and were made with this shape.
unsafe fn adapter_of(baseline: &Baseline, queues: Queues, shape: &Shape) -> Result<Pretend> {
    // SAFETY: `queues.c` has functions of these types, and never destroys the rings that they give.
    unsafe {
        let ring =
            |name| anyhow::Ok(baseline.function::<unsafe extern "C" fn(Queues) -> Ring>(name)?(queues));
        let view = baseline.function::<unsafe extern "C" fn(Queues, u32) -> QpView>("queues_queue_pair")?;
        let queue_pair = |nth| {
            let QpView { sends, qpn, user_index } = view(queues, nth);
            // libmlx5 asks for scatter-to-CQE by default, which Linux turns on for an RC responder.
            Ok(QueuePair::new(Qpn::new(qpn)?, user_index, sends, None, true))
        };
        let shared = (shape.shared_receives > 0).then(|| ring("queues_shared_ring")).transpose()?;
        let queue_pairs = (0..shape.queue_pairs).map(queue_pair).collect::<Result<_>>()?;
        Ok(Pretend::new(ring("queues_completion_ring")?, shared, queue_pairs))
    }
}
