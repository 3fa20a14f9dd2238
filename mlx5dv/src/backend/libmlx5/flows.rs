//! A steering rule, which libmlx5 makes of a matcher and a flow.

use std::ptr::NonNull;

use devx_cmds::Errno;
use prm_layouts::ifc::FteMatchSetLyr24;
use prm_layouts::values::match_criteria;

use super::{Libmlx5, extended_op, made, status, sys};
use crate::backend::{Answer, Handle, RuleActions};

/// `mlx5dv_flow_match_parameters` with the outer headers alone, which every kernel takes.
#[repr(C)]
struct Parameters {
    size: usize,
    headers: FteMatchSetLyr24,
}

impl Parameters {
    fn new(headers: &FteMatchSetLyr24) -> Self {
        Self { size: size_of::<FteMatchSetLyr24>(), headers: *headers }
    }
}

/// `mlx5dv_flow_action_attr` as `mlx5dv_create_flow` takes it, but in rdma-core 60 to 62.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    kind: sys::mlx5dv_flow_action_type,
    argument: Argument,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Argument {
    object: *mut sys::mlx5dv_devx_obj,
    tag: u32,
}

/// The same in those releases, which lengthened it by mistake (rdma-core commit fdd5dbfb7).
#[repr(C)]
struct LongAction(Action, u64);

impl Action {
    fn on(kind: sys::mlx5dv_flow_action_type, object: Handle) -> Self {
        Self { kind, argument: Argument { object: object.pointer() } }
    }

    fn with(kind: sys::mlx5dv_flow_action_type, tag: u32) -> Self {
        Self { kind, argument: Argument { tag } }
    }
}

fn list_of(RuleActions { tir, counter, tag }: RuleActions) -> Vec<Action> {
    let drop = Action::with(sys::MLX5DV_FLOW_ACTION_DROP, 0);
    let fate = tir.map_or(drop, |tir| Action::on(sys::MLX5DV_FLOW_ACTION_DEST_DEVX, tir));
    let count = counter.map(|counter| Action::on(sys::MLX5DV_FLOW_ACTION_COUNTERS_DEVX, counter));
    [fate]
        .into_iter()
        .chain(count)
        .chain(tag.map(|tag| Action::with(sys::MLX5DV_FLOW_ACTION_TAG, tag)))
        .collect()
}

struct Rule {
    matcher: *mut sys::mlx5dv_flow_matcher,
    flow: *mut sys::ibv_flow,
}

impl Libmlx5 {
    /// # Safety
    /// The actions name live DevX objects.
    pub(super) unsafe fn create_rule(
        &self,
        priority: u8,
        mask: &FteMatchSetLyr24,
        value: &FteMatchSetLyr24,
        actions: RuleActions,
    ) -> Answer<Handle> {
        let matches_all = *mask == FteMatchSetLyr24::default();
        let (mut mask, mut value) = (Parameters::new(mask), Parameters::new(value));
        let mut attributes = sys::mlx5dv_flow_matcher_attr {
            type_: sys::IBV_FLOW_ATTR_NORMAL,
            priority: priority.into(),
            match_criteria_enable: if matches_all { 0 } else { match_criteria::OUTER_HEADERS },
            match_mask: (&raw mut mask).cast(),
            ..Default::default()
        };
        // SAFETY: the structures are the header's and outlive the calls, and the caller vouches for the objects.
        unsafe {
            let matcher =
                made(self.symbols.mlx5dv_create_flow_matcher(self.context, &raw mut attributes)?)?.as_ptr();
            let flow = self.create_with(matcher, &mut value, &list_of(actions));
            let flow = flow.inspect_err(|_| _ = self.symbols.mlx5dv_destroy_flow_matcher(matcher))?;
            Ok(Handle::of_pointer(NonNull::from(Box::leak(Box::new(Rule { matcher, flow: flow.as_ptr() })))))
        }
    }

    /// # Safety
    /// The matcher is live, and so are the objects of the actions.
    unsafe fn create_with(
        &self,
        matcher: *mut sys::mlx5dv_flow_matcher,
        value: &mut Parameters,
        actions: &[Action],
    ) -> Answer<NonNull<sys::ibv_flow>> {
        let mut create = |count, first: *const Action| {
            // SAFETY: each list below has `count` actions of the size by which libmlx5 steps, and is only read.
            made(unsafe {
                self.symbols.mlx5dv_create_flow(
                    matcher,
                    (&raw mut *value).cast(),
                    count,
                    first.cast_mut().cast(),
                )?
            })
        };
        // No symbol tells the size, so libmlx5 is given a list that it refuses either way, before it asks the kernel.
        // With short steps it finds a second tag, and with long ones an unknown kind. One action needs no step.
        let two_tags = [Action::with(sys::MLX5DV_FLOW_ACTION_TAG, u32::MAX); 3];
        if actions.len() < 2 || create(2, two_tags.as_ptr()) == Err(Errno::EOPNOTSUPP.into()) {
            let long: Vec<_> = actions.iter().map(|&action| LongAction(action, 0)).collect();
            return create(long.len(), long.as_ptr().cast());
        }
        create(actions.len(), actions.as_ptr())
    }

    /// # Safety
    /// The handle is a live rule, and is not used again.
    pub(super) unsafe fn destroy_rule(&self, rule: Handle) -> Answer {
        // SAFETY: `create_rule` made the box, and both objects in it.
        unsafe {
            let rule = Box::from_raw(rule.pointer::<Rule>());
            status(extended_op!(self.context, ibv_destroy_flow)?(rule.flow))?;
            status(self.symbols.mlx5dv_destroy_flow_matcher(rule.matcher)?)
        }
    }
}
