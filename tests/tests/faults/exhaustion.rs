//! Takes all that there is of something.

use mlx5dv::memic::DeviceMemory;
use mlx5dv::raw::{Object, Uar, Umem};
use mlx5dv::{Access, Error, ErrorKind, RcQp, Result, UarKind};
use prm_layouts::ifc::CreateQpIn;
use prm_layouts::values::{QpType, RqType};

use crate::Rig;

fn all_of<T>(mut make: impl FnMut() -> Result<T>) -> (Vec<T>, Error) {
    let mut made = Vec::new();
    loop {
        match make() {
            Ok(one) => made.push(one),
            Err(error) => return (made, error),
        }
    }
}

#[test]
fn without_doorbell_pages_queues_share_a_register() {
    let mut rig = Rig::new();
    let (registers, error) = all_of(|| Uar::new(&rig.device, UarKind::BlueFlame));
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("PF_LOG_BAR_SIZE"), "{error}");
    let (rest, _) = all_of(|| Uar::new(&rig.device, UarKind::Dedicated));

    let mut qp = RcQp::builder(&rig.pd).doorbell(UarKind::BlueFlame).create(&mut rig.cq).unwrap();
    assert_eq!(qp.doorbell(), UarKind::Shared);
    let refusal = RcQp::builder(&rig.pd).without_doorbell_record().create(&mut rig.cq).unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Exhausted && refusal.to_string().contains("PF_LOG_BAR"),
        "{refusal}"
    );
    qp.connect(&qp.endpoint()).unwrap();
    rig.assert_carries_a_write(&mut qp);
    drop((registers, rest, qp));
    assert_eq!(Uar::best(&rig.device, UarKind::BlueFlame).unwrap().kind(), UarKind::BlueFlame);
    assert_eq!(rig.close(), 0);
}

#[test]
fn device_memory_runs_out_by_size_or_by_pages_and_comes_back() {
    let rig = Rig::new();
    let caps = DeviceMemory::caps_of(&rig.device).unwrap();
    for len in [caps.size / 4, 1] {
        let (made, error) = all_of(|| DeviceMemory::new(&rig.device, len));
        assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("whole pages"), "{error}");
        assert!(made.len() >= 4 && made.len() * len <= caps.size, "{} of {len} bytes", made.len());
    }
    drop(DeviceMemory::new(&rig.device, caps.size).unwrap());
    assert_eq!(rig.close(), 0);
}

#[test]
fn when_queue_pairs_run_out_the_others_go_on() {
    let mut rig = Rig::new();
    let (mut here, there) = rig.pair().unwrap();
    // So many rings would take gigabytes, so the queue pairs that use up the numbers have none.
    let (record, uar) = (
        Umem::new(&rig.device, 8, Access::empty()).unwrap(),
        Uar::new(&rig.device, UarKind::Shared).unwrap(),
    );
    let mut command = CreateQpIn::default();
    let context = command.set_wq_umem_id(record.id()).set_wq_umem_valid(true).qpc_mut();
    context.set_st(QpType::UD).set_pd(rig.pd.number()).set_uar_page(uar.page()).set_no_sq(true);
    context.set_dbr_umem_id(record.id()).set_dbr_umem_valid(true).set_rq_type(RqType::NONE).unwrap();
    // SAFETY: a queue pair without rings touches no memory.
    let (mut made, error) =
        all_of(|| unsafe { Object::create(&rig.device, command) }.map(|(object, _)| object));
    let limit = 1 << rig.device.caps().general().log_max_qp();
    assert!((limit - 1000..limit).contains(&made.len()), "{}: {error}", made.len());

    // The room that a refused one had reserved in the completion queue is free again.
    for _ in 0..20 {
        let error = RcQp::new(&rig.pd, &mut rig.cq).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Exhausted && error.message().contains("no free queue pair"),
            "{error}"
        );
    }
    rig.assert_carries_a_write(&mut here);
    made.truncate(made.len() - 2);
    rig.assert_usable();
    drop((made, here, there, record, uar));
    assert_eq!(rig.close(), 0);
}
