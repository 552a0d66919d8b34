//! Channel traffic: parcels go out in every way there is, and each must end up somewhere.

use alloc::{sync::Arc, vec, vec::Vec};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gobare::{
    JoinHandle,
    chan::{self, Receiver, RecvTimeoutError, Select, Sender},
    go, select,
};

use crate::support::{Rng, us};

const ROUTES: usize = 5;

/// Sums of serial numbers, so that a loss cannot cancel against a duplicate.
#[derive(Default)]
struct Ledger {
    made: AtomicU64,
    dropped: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

struct Parcel {
    serial: u64,
    contents: Vec<u8>,
    ledger: Arc<Ledger>,
}

impl Parcel {
    fn accept(self) {
        self.ledger.received.fetch_add(self.serial, Relaxed);
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        assert!(self.contents.iter().all(|&byte| byte == self.serial as u8));
        self.ledger.dropped.fetch_add(self.serial, Relaxed);
    }
}

pub struct Office {
    routes: [Sender<Parcel>; ROUTES],
    ledger: Arc<Ledger>,
}

/// Opens the routes, and starts the goroutines that empty them until they close.
pub fn open(rng: &mut Rng) -> (Office, Vec<JoinHandle<()>>) {
    let bounded = chan::bounded;
    let pairs = [
        bounded(0),
        bounded(0),
        bounded(1),
        bounded(2 + rng.below(8)),
        chan::unbounded(),
    ];
    let mut carriers = Vec::new();
    for (_, route) in &pairs {
        let (route, other) = (route.clone(), pairs[rng.below(ROUTES)].1.clone());
        let (patient, impatient) = (route.clone(), route.clone());
        carriers.push(go(move || patient.iter().for_each(Parcel::accept)));
        carriers.push(match rng.below(2) {
            0 => go(move || carry_from_either(&route, &other)),
            _ => go(move || carry_until_quiet(&impatient)),
        });
    }
    let office = Office {
        routes: pairs.map(|(route, _)| route),
        ledger: Arc::default(),
    };
    (office, carriers)
}

fn carry_from_either(first: &Receiver<Parcel>, second: &Receiver<Parcel>) {
    while let Ok(parcel) = select! { recv(first) -> got => got, recv(second) -> got => got } {
        parcel.accept();
    }
}

/// Gives up after some time-outs, so that no timer is left to cover for a lost wake-up.
fn carry_until_quiet(route: &Receiver<Parcel>) {
    for _ in 0..30 {
        match route.recv_timeout(us(300)) {
            Ok(parcel) => parcel.accept(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
}

impl Office {
    fn parcel(&self, serial: u64, rng: &mut Rng) -> Parcel {
        self.ledger.made.fetch_add(serial, Relaxed);
        let longest = if rng.below(50) == 0 { 70_000 } else { 300 };
        Parcel {
            serial,
            contents: vec![serial as u8; rng.below(longest)],
            ledger: self.ledger.clone(),
        }
    }

    fn route(&self, rng: &mut Rng) -> &Sender<Parcel> {
        &self.routes[rng.below(ROUTES)]
    }

    /// Never parks.
    pub fn try_send(&self, rng: &mut Rng) {
        let serial = rng.word();
        if self.route(rng).try_send(self.parcel(serial, rng)).is_ok() {
            self.ledger.sent.fetch_add(serial, Relaxed);
        }
    }

    pub fn send(&self, rng: &mut Rng) {
        let (serial, other_serial) = (rng.word(), rng.word());
        let (route, other_route) = (self.route(rng), self.route(rng));
        let (parcel, patience) = (self.parcel(serial, rng), rng.duration_below(us(200)));
        let sent = match rng.below(5) {
            0 => route.send(parcel).ok().map(|()| serial),
            1 => route.send_timeout(parcel, patience).ok().map(|()| serial),
            2 => select! {
                send(route, parcel) -> sent => sent.ok().map(|()| serial),
                default(patience) => None,
            },
            3 => self.send_by_any_route(parcel),
            _ => select! {
                send(route, parcel) -> sent => sent.ok().map(|()| serial),
                send(other_route, self.parcel(other_serial, rng)) -> sent => {
                    sent.ok().map(|()| other_serial)
                }
            },
        };
        self.ledger.sent.fetch_add(sent.unwrap_or(0), Relaxed);
    }

    fn send_by_any_route(&self, parcel: Parcel) -> Option<u64> {
        let mut select = Select::new();
        self.routes.iter().for_each(|route| _ = select.send(route));
        let (operation, serial) = (select.select(), parcel.serial);
        let route = &self.routes[operation.index()];
        operation.send(route, parcel).ok().map(|()| serial)
    }

    pub fn close(&self) {
        self.routes.iter().for_each(Sender::close);
    }

    pub fn audit(&self) {
        let ledger = &self.ledger;
        let (sent, received) = (ledger.sent.load(Relaxed), ledger.received.load(Relaxed));
        assert_eq!(sent, received, "parcels sent and received");
        let (made, dropped) = (ledger.made.load(Relaxed), ledger.dropped.load(Relaxed));
        assert_eq!(made, dropped, "parcels made and dropped");
    }
}
