//! Published embedded crates, unchanged, and the traits that they go through.

use alloc::{sync::Arc, vec::Vec};
use core::convert::Infallible;
use core::future::poll_fn;
use core::pin::pin;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use core::task::Poll;

use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::{channel::Channel, signal::Signal};
use embedded_hal::digital::{self, OutputPin};
use embedded_hal::spi::{self, SpiBus, SpiDevice as _};
use embedded_hal::{delay, i2c};
use embedded_hal_async::delay::DelayNs as _;
use gobare::bus::{I2cDevice, SpiDevice, SpiError};
use gobare::irq::Trigger;
use gobare::time::{Delay, Duration, Instant, sleep};
use gobare::{chan, future::block_on, go, runtime, sync::Mutex};

use crate::interrupts::spare;
use crate::support::*;

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Polls both futures until one is ready.
async fn race(first: impl Future, second: impl Future) {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| {
        let done =
            first.as_mut().poll(context).is_ready() || second.as_mut().poll(context).is_ready();
        if done { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

#[gobare::test(cores = 4)]
fn once_cell_initialises_each_cell_once_through_the_critical_section() {
    let cells: Vec<_> = (0..2000)
        .map(|_| once_cell::sync::OnceCell::new())
        .collect();
    let runs = AtomicUsize::new(0);
    let seen = in_parallel(4, |_| {
        let first = || runs.fetch_add(1, SeqCst);
        cells
            .iter()
            .map(|cell| *cell.get_or_init(first))
            .collect::<Vec<_>>()
    });
    assert!(
        seen.into_iter()
            .all(|values| values.into_iter().eq(0..2000))
    );
}

#[gobare::test(cores = [1, 4])]
fn embassy_channels_carry_messages_between_goroutines() {
    static CHANNEL: Channel<CriticalSectionRawMutex, usize, 4> = Channel::new();
    for _ in 0..3 {
        go(|| {
            block_on(async {
                for number in 1..=500 {
                    CHANNEL.send(number).await;
                }
            })
        });
    }
    let total: usize = (0..1500).map(|_| block_on(CHANNEL.receive())).sum();
    assert_eq!(total, 3 * 500 * 501 / 2);
}

#[gobare::test(cores = 2)]
fn a_handler_wakes_a_future() {
    static SIGNAL: Signal<CriticalSectionRawMutex, ()> = Signal::new();
    let handler = spare(Trigger::Edge).attach(|| SIGNAL.signal(()));
    for round in 0..500 {
        handler.aim_at(round % 2).unwrap();
        handler.raise();
        block_on(SIGNAL.wait());
    }
}

#[gobare::test(cores = 1, icount)]
fn short_delays_spin_and_long_ones_let_others_run() {
    static RAN: Flag = Flag::new();
    go(|| RAN.raise());
    let short = timed(|| delay::DelayNs::delay_ns(&mut Delay, 1500));
    assert!((Duration::from_nanos(1500)..us(2)).contains(&short) && !RAN.is_raised());
    let masked = timed(|| runtime::without_interrupts(|| delay::DelayNs::delay_us(&mut Delay, 50)));
    assert!((us(50)..us(51)).contains(&masked) && !RAN.is_raised());
    let long = timed(|| delay::DelayNs::delay_ms(&mut Delay, 5000));
    assert!((ms(5000)..ms(5001)).contains(&long) && RAN.is_raised());
}

#[gobare::test(cores = 1, icount)]
fn async_delays_in_one_future_overlap() {
    let steps = async {
        for _ in 0..3 {
            Delay.delay_ms(2).await;
        }
    };
    let took = timed(|| block_on(race(async { Delay.delay_ms(50).await }, steps)));
    assert!((ms(6)..ms(7)).contains(&took));
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "all goroutines are asleep")]
fn the_time_out_of_a_finished_future_hides_no_deadlock() {
    block_on(race(Delay.delay_ms(3_600_000), Delay.delay_ms(1)));
    block_on(core::future::pending::<()>());
}

#[cfg(feature = "embassy-time")]
#[gobare::test(cores = 1, icount)]
fn embassy_timers_keep_the_runtimes_time() {
    use embassy_time::{Ticker, Timer, with_timeout};
    let millis = embassy_time::Duration::from_millis;
    let took = timed(|| {
        block_on(async {
            assert!(with_timeout(millis(3), Timer::after_secs(9)).await.is_err());
            assert!(
                with_timeout(millis(9000), Timer::after_millis(2))
                    .await
                    .is_ok()
            );
            let mut ticker = Ticker::every(millis(1));
            for _ in 0..5 {
                ticker.next().await;
            }
        });
    });
    assert!((ms(10)..us(10_200)).contains(&took), "{took:?}");
    let theirs = us(embassy_time::Instant::now().as_micros());
    assert!(Instant::now().since_boot() - theirs < us(3));
}

/// A thermometer and an I/O expander behind a controller that parks for every operation.
#[derive(Default)]
struct FakeI2c {
    expander_pins: u8,
    transactions: usize,
}

impl i2c::ErrorType for FakeI2c {
    type Error = i2c::ErrorKind;
}

impl i2c::I2c for FakeI2c {
    fn transaction(
        &mut self,
        address: u8,
        operations: &mut [i2c::Operation],
    ) -> Result<(), Self::Error> {
        let before = self.transactions;
        for operation in operations {
            sleep(us(20));
            match (address, operation) {
                (0x48, i2c::Operation::Write(register)) => assert_eq!(*register, [0]),
                (0x48, i2c::Operation::Read(bytes)) => bytes.copy_from_slice(&[21, 0x80]),
                (0x20, i2c::Operation::Write(bytes)) => self.expander_pins = bytes[0],
                _ => {
                    return Err(i2c::ErrorKind::NoAcknowledge(
                        i2c::NoAcknowledgeSource::Address,
                    ));
                }
            }
        }
        self.transactions = before + 1;
        Ok(())
    }
}

#[gobare::test(cores = 4)]
fn two_drivers_share_an_i2c_bus_that_parks() {
    let bus = Arc::new(Mutex::new(FakeI2c::default()));
    let mut thermometer = lm75::Lm75::new(I2cDevice::new(bus.clone()), 0x48);
    let readings = go(move || (0..100).all(|_| thermometer.read_temperature().unwrap() == 21.5));
    let mut expander = pcf857x::Pcf8574::new(I2cDevice::new(&*bus), Default::default());
    for pins in 1..=100 {
        expander.set(pins).unwrap();
        assert_eq!(bus.lock().expander_pins, pins);
    }
    assert!(readings.join());
    assert_eq!(bus.lock().transactions, 200);

    let mut absent = I2cDevice::new(&*bus);
    let refusal = block_on(embedded_hal_async::i2c::I2c::write(&mut absent, 0x33, &[0]));
    assert!(matches!(refusal, Err(i2c::ErrorKind::NoAcknowledge(_))));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Select(u8),
    Word(u8),
    Flush,
    Deselect(u8),
}

/// A chip select or, whatever its number, a bus that parks for every word and cannot read.
struct Wire(u8, chan::Sender<Event>);

impl digital::ErrorType for Wire {
    type Error = Infallible;
}

impl OutputPin for Wire {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.1.send(Event::Select(self.0)).unwrap();
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.1.send(Event::Deselect(self.0)).unwrap();
        Ok(())
    }
}

impl spi::ErrorType for Wire {
    type Error = spi::ErrorKind;
}

impl SpiBus for Wire {
    fn write(&mut self, words: &[u8]) -> Result<(), Self::Error> {
        for &word in words {
            sleep(us(20));
            self.1.send(Event::Word(word)).unwrap();
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.1.send(Event::Flush).unwrap();
        Ok(())
    }

    fn read(&mut self, _: &mut [u8]) -> Result<(), Self::Error> {
        Err(spi::ErrorKind::Overrun)
    }

    fn transfer(&mut self, read: &mut [u8], _: &[u8]) -> Result<(), Self::Error> {
        self.read(read)
    }

    fn transfer_in_place(&mut self, words: &mut [u8]) -> Result<(), Self::Error> {
        self.read(words)
    }
}

#[gobare::test(cores = 4)]
fn one_spi_device_is_selected_at_a_time_and_deselected_even_after_a_failure() {
    use Event::*;
    let (log, events) = chan::unbounded();
    let bus = Mutex::new(Wire(0, log.clone()));
    let open = |id| Mutex::new(SpiDevice::new(&bus, Wire(id, log.clone())).unwrap());
    let devices = [0, 1].map(open);
    assert!(events.try_iter().eq([Deselect(0), Deselect(1)]));

    in_parallel(2, |id| {
        (0..50).for_each(|_| devices[id].lock().write(&[id as u8; 2]).unwrap())
    });
    let seen: Vec<_> = events.try_iter().collect();
    assert_eq!(seen.len(), 100 * 5);
    for transaction in seen.chunks(5) {
        let id = u8::from(transaction[0] == Select(1));
        assert_eq!(
            transaction,
            [Select(id), Word(id), Word(id), Flush, Deselect(id)]
        );
    }

    let failure = devices[1].lock().read(&mut [0]);
    assert_eq!(failure, Err(SpiError::Bus(spi::ErrorKind::Overrun)));
    assert!(events.try_iter().eq([Select(1), Flush, Deselect(1)]));
}
