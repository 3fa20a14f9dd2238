//! The end that connects, and chooses what to measure.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mlx5dv::connection::Connection;
use mlx5dv::{ErrorKind, Pd};

use super::control::{self, Control, Message};
use super::{Carrier, greeting};
use crate::commands::bench::placement::Place;
use crate::commands::bench::plan::{Plan, Side};
use crate::commands::bench::planning::Plans;
use crate::commands::bench::report::Measurement;
use crate::failure::{Failure, Outcome};
use crate::watch::Interrupt;

/// How long a server that was started at the same moment gets to begin listening.
const HEAD_START: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);

/// Has the server at `address` take part in each plan, and gives `report` each result.
pub(in crate::commands::bench) fn call(
    (pd, place): (&Pd, &Place),
    address: (Carrier, SocketAddr),
    mut plans: Plans,
    interrupt: &Interrupt,
    mut report: impl FnMut(Measurement) -> Outcome,
) -> Outcome {
    let mut control = connect(pd, place, address)?;
    // The path's MTU may be less than the port's.
    let measured = plans.fit(pd, &control.place).and_then(|()| {
        for asked in plans.iter() {
            if interrupt.is_asked() || control.is_stopped {
                break;
            }
            let Message::Grant(terms) = control.exchange(&Message::Ask(asked), asked.patience())? else {
                return Err(control.unexpected());
            };
            let plan = Plan { terms: asked.terms.with(terms), ..asked };
            plan.check().and_then(|()| plan.check_on(pd, &control.place, Side::Client))?;
            report(control.measure(pd, (&plan, Side::Client), None, interrupt)?)?;
        }
        Ok(())
    });
    measured.map_err(|failure| control.abandon(failure))?;
    let is_cut_short = control.is_stopped && !interrupt.is_asked();
    control.part_with(&Message::Goodbye);
    if is_cut_short {
        Err(Failure::device("the server was interrupted: these are the results so far"))
    } else {
        Ok(())
    }
}

fn connect(pd: &Pd, place: &Place, (carrier, address): (Carrier, SocketAddr)) -> Outcome<Control> {
    let (device, started) = (pd.device(), Instant::now());
    let (mut line, greeting) = (control::line(device, place)?, greeting::write(device, place.path));
    let connection = loop {
        match Connection::connect(
            carrier.into(),
            address,
            &mut line.qp,
            &control::parameters(place, &greeting),
        ) {
            Ok(connection) => break connection,
            Err(error) => match error.rejection().map(String::from_utf8_lossy) {
                Some(reason) if !reason.trim_matches('\0').is_empty() => {
                    return Err(Failure::device(format_args!("{error}: {}", reason.trim_matches('\0'))));
                }
                None if error.kind() == ErrorKind::ConnectionRefused && started.elapsed() < HEAD_START => {
                    std::thread::sleep(RETRY);
                }
                _ => return Err(error.into()),
            },
        }
    };
    let path = greeting::read(device, connection.private_data()).map_err(Failure::device)?;
    Ok(Control::new(line, connection, place.agreeing_with(path)?, "server"))
}
