//! A steering rule, which libmlx5 makes of a matcher and a flow.

use std::ptr::NonNull;

use prm_layouts::ifc::FteMatchSetLyr24;
use prm_layouts::values::match_criteria;

use super::{Libmlx5, extended_op, made, status, sys};
use crate::backend::{Answer, Handle};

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

struct Rule {
    matcher: *mut sys::mlx5dv_flow_matcher,
    flow: *mut sys::ibv_flow,
}

impl Libmlx5 {
    /// # Safety
    /// `tir` is a live DevX object.
    pub(super) unsafe fn create_rule(
        &self,
        priority: u8,
        mask: &FteMatchSetLyr24,
        value: &FteMatchSetLyr24,
        tir: Handle,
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
        // Releases disagree on the size of an action, which makes no difference to a single one of the largest.
        let mut action =
            sys::mlx5dv_flow_action_attr { type_: sys::MLX5DV_FLOW_ACTION_DEST_DEVX, ..Default::default() };
        action.__bindgen_anon_1.obj = tir.pointer();
        // SAFETY: the structures are the header's and outlive the calls, and the caller vouches for the TIR.
        unsafe {
            let matcher =
                made(self.symbols.mlx5dv_create_flow_matcher(self.context, &raw mut attributes)?)?.as_ptr();
            let flow = self.symbols.mlx5dv_create_flow(matcher, (&raw mut value).cast(), 1, &raw mut action);
            let flow =
                flow.and_then(made).inspect_err(|_| _ = self.symbols.mlx5dv_destroy_flow_matcher(matcher))?;
            Ok(Handle::of_pointer(NonNull::from(Box::leak(Box::new(Rule { matcher, flow: flow.as_ptr() })))))
        }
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
