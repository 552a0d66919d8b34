//! The network's address and limits.

use core::fmt;
use core::net::Ipv4Addr;
use core::str::FromStr;

use smoltcp::wire::Ipv4Cidr;

use super::{Error, Result};
use crate::runtime;

/// The machine's IP address, subnet and gateway. As text it is `10.0.2.15/24`, or `10.0.2.15/24,10.0.2.2`
/// with a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The machine's own address.
    pub ip: Ipv4Addr,
    /// How many of its leading bits name the network.
    pub prefix_len: u8,
    /// The router to other networks.
    pub gateway: Option<Ipv4Addr>,
}

impl Address {
    pub(super) fn network(&self) -> Ipv4Cidr {
        Ipv4Cidr::new(self.ip, self.prefix_len)
    }

    /// Whether `ip` is a unicast address.
    pub(super) fn is_unicast(ip: Ipv4Addr) -> bool {
        !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast())
    }

    pub(super) fn is_broadcast(&self, ip: Ipv4Addr) -> bool {
        ip.is_broadcast() || self.network().broadcast() == Some(ip)
    }

    pub(super) fn check_route(&self, to: Ipv4Addr) -> Result<()> {
        let is_on_link = self.network().contains_addr(&to) || !Self::is_unicast(to);
        let is_routed = self.gateway.is_some() && !to.is_loopback();
        (is_on_link || is_routed)
            .then_some(())
            .ok_or(Error::NetworkUnreachable)
    }

    fn is_valid(&self) -> bool {
        let is_unicast = |ip| Self::is_unicast(ip) && !self.is_broadcast(ip);
        self.prefix_len <= 32 && is_unicast(self.ip) && self.gateway.is_none_or(is_unicast)
    }
}

const BAD_ADDRESS: Error = Error::InvalidInput(
    "an address is a host's, like 10.0.2.15/24, or 10.0.2.15/24,10.0.2.2 with a gateway",
);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (ip, rest) = text.split_once('/')?;
            let (prefix_len, gateway) = match rest.split_once(',') {
                Some((prefix_len, gateway)) => (prefix_len, Some(gateway.parse().ok()?)),
                None => (rest, None),
            };
            let (ip, prefix_len) = (ip.parse().ok()?, prefix_len.parse().ok()?);
            Some(Self {
                ip,
                prefix_len,
                gateway,
            })
        };
        parse().filter(Self::is_valid).ok_or(BAD_ADDRESS)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix_len)?;
        self.gateway
            .map_or(Ok(()), |gateway| write!(f, ",{gateway}"))
    }
}

/// The settings of [`start`](super::start) and [`start_on`](super::start_on).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "settings take effect in `start`"]
pub struct Config {
    pub(super) address: Option<Address>,
    pub(super) max_connections: usize,
    pub(super) max_buffer_memory: usize,
    pub(super) tcp_buffer_size: usize,
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            address: None,
            max_connections: 4096,
            max_buffer_memory: runtime::mem_stats().total / 4,
            tcp_buffer_size: 16 << 10,
        }
    }

    /// Uses this address instead of DHCP. The boot argument `gobare.ip` overrides it.
    pub fn address(self, address: Address) -> Self {
        Self {
            address: Some(address),
            ..self
        }
    }

    /// Limits the TCP connections, those that are opening or closing included. The default is 4,096.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self {
            max_connections,
            ..self
        }
    }

    /// Limits the bytes in all sockets' buffers. The default is a quarter of RAM.
    pub fn max_buffer_memory(self, max_buffer_memory: usize) -> Self {
        Self {
            max_buffer_memory,
            ..self
        }
    }

    /// Sets the bytes that a connection buffers each way, from 512 to 65,535. The default is 16 KiB.
    pub fn tcp_buffer_size(self, tcp_buffer_size: usize) -> Self {
        Self {
            tcp_buffer_size,
            ..self
        }
    }

    /// Applies the boot arguments, and checks the result.
    pub(super) fn resolve(mut self) -> Result<Self> {
        let mut values = runtime::boot_words().filter_map(|word| word.strip_prefix("gobare.ip="));
        let expected = "gobare.ip takes `dhcp`, or an address like 10.0.2.15/24,10.0.2.2";
        match values.next_back().map(|value| value.trim_matches('"')) {
            None => {}
            Some("dhcp") => self.address = None,
            Some(text) => self.address = Some(text.parse().or(Err(Error::InvalidInput(expected)))?),
        }
        if self.address.is_some_and(|address| !address.is_valid()) {
            return Err(BAD_ADDRESS);
        }
        // With a larger buffer smoltcp uses window scaling, and then accepts more data in the first
        // flight than the buffer holds.
        if !(512..=65_535).contains(&self.tcp_buffer_size) {
            return Err(Error::InvalidInput(
                "tcp_buffer_size lies between 512 and 65,535",
            ));
        }
        Ok(self)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}
