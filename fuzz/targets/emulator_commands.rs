//! Any commands that the kernel's part passes, followed by traffic on whatever they have left.

#![no_main]

mod rig;

use devx_cmds::command;
use devx_cmds::route::Kind;
use prm_layouts::values::{Opcode, WqeOpcode};
use zerocopy::IntoBytes;

#[derive(Debug, arbitrary::Arbitrary)]
enum Value {
    Small(u8),
    Any(u64),
    /// One of the numbers that objects have been given.
    Known(u8),
}

#[derive(Debug, arbitrary::Arbitrary)]
struct Step {
    command: u8,
    /// Which handle to send it through, or to destroy if the command is the kernel's own.
    object: u8,
    fields: Vec<(u8, Value)>,
    extra_bytes: i8,
    extra_room: i8,
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let mut rig = rig::Rig::new("");
    let (driver, [a, b]) = (&rig.driver, &rig.qps);
    let umem = driver.umem(rig.region.memory, rig::driver::LOCAL_WRITE).1;
    let mut handles = vec![a.handle, b.handle, a.cq.handle];
    let mut numbers = vec![a.number.get(), b.number.get(), a.cq.number.get(), umem.get()];
    numbers.extend([driver.pd.1.get(), driver.uar.page.get(), rig.region.key.get(), 0xff_ffff]);
    let commands: Vec<_> = command::all().collect();
    for step in steps.iter().take(16) {
        let info = commands[usize::from(step.command) % commands.len()];
        let mut input = match info.opcode {
            Opcode::CREATE_CQ => driver.cq_command(umem).as_bytes().to_vec(),
            opcode => opcode.0.to_be_bytes().to_vec(),
        };
        input.resize(info.request.size().saturating_add_signed(step.extra_bytes.into()), 0);
        let fields = devx_cmds::fields::read(info.request, &input);
        for (index, value) in step.fields.iter().filter(|_| !fields.is_empty()) {
            let field = &fields[usize::from(*index) % fields.len()];
            let value = match *value {
                Value::Small(value) => value.into(),
                Value::Any(value) => value >> 64usize.saturating_sub(field.bits),
                Value::Known(index) => numbers[usize::from(index) % numbers.len()].into(),
            };
            info.request.set(&mut input, &field.path, value).ok();
        }
        let mut output = vec![0; info.reply.size().saturating_add_signed(step.extra_room.into())];
        let (context, handle) = (&driver.context, handles[usize::from(step.object) % handles.len()]);
        let _refusal = match info.route {
            Kind::Create => context.obj_create(&input, &mut output).map(|handle| {
                handles.push(handle);
                numbers.push(u32::from_be_bytes(output[8..12].try_into().unwrap()));
            }),
            Kind::Modify => context.obj_modify(handle, &input, &mut output),
            Kind::Query => context.obj_query(handle, &input, &mut output),
            Kind::KernelOnly => context.obj_destroy(handle),
            _ => context.general_cmd(&input, &mut output),
        };
    }
    rig.qps[1].post_receive(&rig.region.local(0, 64));
    rig.qps[0].post(WqeOpcode::SEND, &[&rig.region.local(64, 64)]);
    rig.run();
    rig.finish();
});
