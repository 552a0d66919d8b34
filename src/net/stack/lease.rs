//! The machine's address: fixed, or leased by DHCP.

use smoltcp::phy::Medium;
use smoltcp::socket::dhcpv4::{Event, RetryConfig, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT};

use super::frame::Flow;
use super::link::{Link, RxFrame, SendStatus, SingleSocket};
use crate::net::{Address, Error, Result};

pub struct Lease {
    pub address: Option<Address>,
    /// When the DHCP client must be polled again.
    pub next: Option<Instant>,
    client: Option<SingleSocket<Socket<'static>>>,
}

impl Lease {
    pub fn new(link: &mut Link, fixed: Option<Address>) -> Result<Self> {
        let mut lease = Self {
            address: None,
            next: None,
            client: None,
        };
        if fixed.is_some() {
            lease.assign(link, fixed);
            return Ok(lease);
        }
        if link.capabilities.medium != Medium::Ethernet {
            return Err(Error::InvalidInput(
                "DHCP needs Ethernet: give this device an address",
            ));
        }
        // The first request is often lost while the link comes up, and smoltcp would wait 10 s.
        let mut retries = RetryConfig::default();
        retries.discover_timeout = Duration::from_secs(2);
        let mut client = Socket::new();
        client.set_retry_config(retries);
        (lease.client, lease.next) = (Some(SingleSocket::new(client)?), Some(link.now));
        Ok(lease)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.next.is_some_and(|next| next <= now)
    }

    /// Whether a datagram of `flow` goes from a server to the DHCP client.
    #[inline]
    pub fn accepts(&self, flow: Flow) -> bool {
        let ports = (flow.peer().port(), flow.local_port());
        ports == (DHCP_SERVER_PORT, DHCP_CLIENT_PORT) && self.client.is_some()
    }

    pub fn receive(&mut self, rx: &mut dyn RxFrame) {
        if let Some(client) = &mut self.client {
            rx.deliver(&mut client.set);
        }
    }

    pub fn poll(&mut self, link: &mut Link) {
        let Some(client) = &mut self.client else {
            return;
        };
        let sent = link.send(&mut client.set);
        self.next = if sent.status == SendStatus::Stalled {
            Some(link.next_tick())
        } else {
            sent.next
        };
        let address = match client.get().poll() {
            None => return,
            Some(Event::Deconfigured) => None,
            Some(Event::Configured(offer)) => Some(Address {
                ip: offer.address.address(),
                prefix_len: offer.address.prefix_len(),
                gateway: offer.router.filter(|&router| Address::is_unicast(router)),
            }),
        };
        self.assign(link, address);
    }

    fn assign(&mut self, link: &mut Link, address: Option<Address>) {
        self.address = address;
        link.interface.update_ip_addrs(|addresses| {
            *addresses = address
                .iter()
                .map(|address| address.network().into())
                .collect();
        });
        let routes = link.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(gateway) = address.and_then(|address| address.gateway) {
            routes
                .add_default_ipv4_route(gateway)
                .expect("it is the only route");
        }
    }
}
