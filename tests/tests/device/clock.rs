//! Timestamps as the time of day.

use std::time::{Duration, SystemTime};

use mlx5dv::Request;

use crate::harness::{IN_PROCESS, Target};
use crate::link::{Link, next};

tests![
    a_completion_has_the_hosts_time_of_day: IN_PROCESS,
    the_time_of_day_goes_on_when_the_counter_wraps: IN_PROCESS,
];

fn a_completion_has_the_hosts_time_of_day(_: &Target) {
    // The emulator ties its clock to the host's as it starts, and the host's may be slewed.
    const SLACK: Duration = Duration::from_secs(1);
    for options in ["cx7", "cx5", "clock=real-time"] {
        let mut link = Link::new(&Target::emulator(options).open());
        assert_eq!(link.pd.device().clock().unwrap().is_real_time(), options == "clock=real-time");
        let before = SystemTime::now();
        link.here.post(Request::nop()).unwrap();
        let stamp = next(&mut link.here_cq).timestamp();
        let (time, after) = (link.pd.device().time_of_day(stamp).unwrap(), SystemTime::now());
        assert!((before - SLACK..after + SLACK).contains(&time), "{options}: {time:?} at {after:?}");
    }
}

/// The 41 bits that Linux follows wrap in 37 minutes on a ConnectX-7, and in 4 hours on a ConnectX-5.
fn the_time_of_day_goes_on_when_the_counter_wraps(_: &Target) {
    const STEP: Duration = Duration::from_secs(15 * 60);
    for profile in ["cx7", "cx5"] {
        let target = Target::stepped(profile);
        let mut link = Link::new(&target.open());
        let device = link.pd.device().clone();
        let times = [(); 20].map(|()| {
            link.here.post(Request::nop()).unwrap();
            target.adapter().settle();
            let stamp = next(&mut link.here_cq).timestamp();
            let fresh = device.time_of_day(stamp).unwrap();
            target.adapter().advance(STEP);
            (fresh, stamp)
        });
        let times = times.map(|(fresh, stamp)| (fresh, device.time_of_day(stamp).unwrap()));
        let is_near =
            |a: SystemTime, b| a.max(b).duration_since(a.min(b)).unwrap() < Duration::from_millis(1);
        assert!(times.iter().all(|&(fresh, old)| is_near(fresh, old)), "{profile}: {times:?}");
        assert!(times.windows(2).all(|pair| is_near(pair[0].0 + STEP, pair[1].0)), "{profile}: {times:?}");
    }
}
