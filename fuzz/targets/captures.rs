//! Any file for `emu:replay`, whose frames pass steering and RSS into plain and striding, compressed queues.

#![no_main]

use devx_emulator::host::Adapter;
use mlx5dv::ethernet::{Compression, Filter, HashConfig, Priority, ReceiveQueue, Rss, Strides};
use mlx5dv::{Device, Pd};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let Ok(adapter) = Adapter::stepped(&format!("replay={}", file.path().display()).parse().unwrap()) else {
        return;
    };
    let device = Device::open_emulated(&adapter).unwrap();
    let pd = Pd::new(&device).unwrap();
    let builder = || ReceiveQueue::builder(&pd).buffers(4).strip_vlan(true);
    let striding = builder().striding(Strides { bytes: 64, count: 512 });
    let compression = if input.len() % 2 == 0 { Compression::Basic } else { Compression::Enhanced };
    let mut queues = [builder().create().unwrap(), striding.compression(compression).create().unwrap()];
    let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
    let _flow = rss.steer(&Filter::any(), Priority::FIRST).unwrap();

    device.start_replay().unwrap();
    let mut received = 0;
    while adapter.step() {
        for (index, queue) in queues.iter_mut().enumerate() {
            let check = |frame: mlx5dv::ethernet::Frame<'_>| {
                assert_eq!(rss.table().queue_of(frame.details().hash), index);
                // What follows the addresses may have lost its VLAN tag.
                assert!(input.windows(12).any(|addresses| addresses == &frame[..12]));
                received += 1;
            };
            queue.receive(usize::MAX, check).unwrap();
        }
    }
    let progress = device.replay_progress().unwrap().unwrap();
    assert!(progress.finished, "the replay is stuck");
    assert_eq!(received + progress.too_short + progress.too_long, progress.frames);
});
