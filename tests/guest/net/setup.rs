//! Starting, addresses, and what counts as a deadlock.

use alloc::string::ToString;

use gobare::chan;
use gobare::drivers::virtio;
use gobare::net::smoltcp::phy::Medium;
use gobare::net::smoltcp::wire::HardwareAddress;
use gobare::net::{self, Address, Config, Error, TcpListener, TcpStream, UdpSocket};
use gobare::sync::Notify;

use super::wire::{self, MAC, OTHER, OWN, Wire};
use super::{listen, pair};

#[track_caller]
fn assert_invalid<T>(outcome: net::Result<T>, words: &str) {
    let error = outcome.err().expect("it fails").to_string();
    assert!(error.contains(words), "{error}");
}

#[gobare::test(cores = 1)]
fn the_driver_says_when_there_is_no_card() {
    static READY: Notify = Notify::new();
    let error = virtio::NetCard::open(&READY).unwrap_err();
    assert_eq!(error, virtio::Error::NoDevice);
    assert_eq!(error.to_string(), "there is no such virtio device");
}

#[gobare::test(cores = 1)]
fn mistakes_are_named_and_change_nothing() {
    assert_eq!(TcpListener::bind("0.0.0.0:80").err(), Some(Error::NoDevice));
    let start = |medium, config| net::start_on(Wire(medium), MAC, config);
    assert_invalid(start(Medium::Ip, Config::new()), "medium");
    assert_invalid(
        start(Medium::Ethernet, Config::new().tcp_buffer_size(1 << 16)),
        "65,535",
    );
    let too_long = Address {
        prefix_len: 33,
        ..wire::address()
    };
    assert_invalid(
        start(Medium::Ethernet, Config::new().address(too_long)),
        "10.0.2.15/24",
    );
    assert_invalid(
        net::start_on(Wire(Medium::Ip), HardwareAddress::Ip, Config::new()),
        "DHCP",
    );
    for text in [
        "",
        "10.0.0.1",
        "10.0.0.1/33",
        "10.0.0.255/24",
        "224.0.0.1/4",
        "10.0.0.1/8,0.0.0.0",
    ] {
        assert_invalid(text.parse::<Address>(), "10.0.2.15/24");
    }

    wire::start();
    assert_eq!(net::start(Config::new()), Err(Error::AlreadyStarted));
    let _taken = (listen(), UdpSocket::bind((OWN, 80)).unwrap());
    assert_eq!(TcpListener::bind((OWN, 80)).err(), Some(Error::AddrInUse));
    assert_eq!(UdpSocket::bind("0.0.0.0:80").err(), Some(Error::AddrInUse));
    assert_eq!(
        TcpListener::bind((OTHER, 81)).err(),
        Some(Error::AddrNotAvailable)
    );
    assert_eq!(
        TcpStream::connect("198.51.100.1:80").err(),
        Some(Error::NetworkUnreachable)
    );
    assert_invalid(TcpListener::bind("[::]:80"), "IPv6");
    assert_invalid(TcpStream::connect("example.com:80"), "10.0.2.2:80");
    assert_invalid(TcpStream::connect((OWN, 0)), "cannot be 0");
    assert_invalid(TcpStream::connect("192.0.2.255:80"), "one host");
}

#[gobare::test(
    cores = 1,
    boot_args = "gobare.ip=dhcp gobare.ip=192.0.2.7/25,192.0.2.2"
)]
fn the_last_boot_argument_sets_the_address() {
    wire::start();
    assert_eq!(
        net::address(None).unwrap().to_string(),
        "192.0.2.7/25,192.0.2.2"
    );
}

#[gobare::test(cores = 1, boot_args = "gobare.ip=192.0.2.7")]
fn a_bad_boot_argument_is_named() {
    assert_invalid(net::start(Config::new()), "gobare.ip takes");
}

#[gobare::test(cores = 1, icount)]
#[should_panic(expected = "all goroutines are asleep")]
fn the_networks_own_timers_hide_no_deadlock() {
    wire::start();
    let _open = pair(&listen());
    let _ = chan::never::<()>().recv();
}

/// Sockets can be shared, and moved out of a `Pin`.
const _: () = {
    const fn check<T: Send + Sync + Unpin>() {}
    check::<(net::TcpListener, net::TcpStream, net::UdpSocket)>();
};
